-- As complete.sql, with the state as $4. Progress clears a job of suspicion.
UPDATE lastcall_jobs
SET checkpoint = $4::text::json, crashes = CASE WHEN checkpoint::text = $4 THEN crashes ELSE 0 END
WHERE id = $1 AND delivery = $2 AND worker = $3 AND status = 'running'
RETURNING set_config('idle_in_transaction_session_timeout', '20s', true)
