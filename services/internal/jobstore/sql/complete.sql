-- $1 id, $2 claim, $3 worker, $4 result. The row stays locked until the handler
-- commits, so a transaction that a dead worker leaves open is ended.
UPDATE lastcall_jobs
SET status = 'completed', finished_at = clock_timestamp(), checkpoint = NULL, result = nullif($4, 'null')::json
WHERE id = $1 AND delivery = $2 AND worker = $3 AND status = 'running'
RETURNING set_config('idle_in_transaction_session_timeout', '20s', true)
