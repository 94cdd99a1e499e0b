-- $1 the parent, $2 name, $3 offset, $4 limit.
SELECT children[$3::integer + 1 : $3::integer + $4::integer] FROM lastcall_gathers WHERE parent = $1 AND name = $2
