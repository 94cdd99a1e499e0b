-- $1 id, $2 claim, $3 name. There is no row if the job is no longer that run's.
SELECT s.name, s.result, extract(epoch FROM s.wake_at - now())::float8 AS wakes_in
FROM lastcall_steps s JOIN lastcall_jobs j ON j.id = s.job
WHERE s.job = $1 AND s.name = $3 AND lastcall_may_write($2, j.delivery, j.status)
