-- As checkpoint.sql, with the gather's name as $4, and in $5 whether it is new, which is progress.
UPDATE lastcall_jobs SET last_gather = $4, crashes = CASE WHEN $5 THEN 0 ELSE crashes END
WHERE id = $1 AND delivery = $2 AND worker = $3 AND status = 'running'
RETURNING set_config('idle_in_transaction_session_timeout', '20s', true)
