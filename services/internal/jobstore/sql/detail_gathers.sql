-- $1 id, $2 limit.
SELECT name, total, ended, failed FROM lastcall_gathers WHERE parent = $1 ORDER BY name LIMIT $2
