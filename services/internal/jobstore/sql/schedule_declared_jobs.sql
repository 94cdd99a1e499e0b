-- $1 the names of declared schedules.
SELECT name, last_job::text FROM lastcall_schedules WHERE name = ANY ($1::text[]) AND last_job IS NOT NULL
