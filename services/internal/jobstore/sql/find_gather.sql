-- $1 the parent, $2 name.
SELECT g.total, g.in_order, j.retried_at FROM lastcall_gathers g, lastcall_jobs j
WHERE g.parent = $1 AND g.name = $2 AND j.id = $1
