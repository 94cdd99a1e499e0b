-- $1 queue, $2 type and $3 status, each of which may be empty; $4 before, $5 limit.
SELECT {columns} FROM lastcall_jobs WHERE id = ANY (ARRAY(
    SELECT newest.id
    FROM lastcall_groups() g, lastcall_newest(g.queue, g.type, g.stage, $3, $4, $5::integer) AS newest(id)
    WHERE $1 IN ('', g.queue) AND $2 IN ('', g.type)
        AND ($3 IN ('', g.stage) OR $3 = 'pending' AND g.stage = 'unfinished')
    ORDER BY newest.id DESC LIMIT $5::integer))
ORDER BY id DESC
