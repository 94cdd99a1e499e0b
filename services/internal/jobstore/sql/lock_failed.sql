-- $1 id, $2 the job that runs its hook. The row stays locked while the hook runs, so a
-- transaction that a dead worker leaves open is ended.
SELECT {columns} FROM lastcall_jobs
WHERE id = $1 AND hook = $2 AND (SELECT set_config('idle_in_transaction_session_timeout', '20s', true)) IS NOT NULL
FOR NO KEY UPDATE
