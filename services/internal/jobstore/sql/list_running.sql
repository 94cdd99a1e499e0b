-- As list.sql. Running jobs are at the fronts of their lanes, which spares reading a backlog.
SELECT {columns} FROM lastcall_jobs WHERE id = ANY (ARRAY(
    SELECT j.id FROM lastcall_groups() g, lastcall_lane(g.queue, g.type, true, 20000) j
    WHERE $1 IN ('', g.queue) AND $2 IN ('', g.type) AND g.stage = 'unfinished' AND j.status = $3 AND j.id < $4
    ORDER BY j.id DESC LIMIT $5))
ORDER BY id DESC
