-- $1 the IDs of jobs.
SELECT id, status, left(last_error, 300) AS last_error, created_at FROM lastcall_jobs WHERE id = ANY ($1::uuid[])
