-- $1 queue and $2 type, each of which may be empty.
SELECT queue, type, stage, now() AS moment FROM lastcall_groups() WHERE $1 IN ('', queue) AND $2 IN ('', type)
