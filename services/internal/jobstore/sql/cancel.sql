-- $1 id. It fails rather than wait for the row's lock. A run goes on until its
-- worker hears of this, or has been without Postgres for long enough.
UPDATE lastcall_jobs SET status = 'cancelled', queued_at = NULL,
    unique_key = NULL, former_unique_key = coalesce(unique_key, former_unique_key),
    finished_at = coalesce(finished_at, statement_timestamp()),
    run_ends_by = CASE status WHEN 'running' THEN statement_timestamp() + interval '20 seconds' ELSE run_ends_by END
WHERE id = (SELECT id FROM lastcall_jobs WHERE id = $1 FOR NO KEY UPDATE NOWAIT) AND status <> 'completed'
RETURNING {columns}
