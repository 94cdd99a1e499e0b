-- $1 id. It fails rather than wait for the row's lock. A job that was cancelled
-- while it ran waits for the end of that run.
WITH retried AS (
    UPDATE lastcall_jobs SET status = 'pending', run_at = greatest(statement_timestamp(), run_ends_by),
        finished_at = NULL, crashes = 0, attempts = CASE status WHEN 'pending' THEN attempts ELSE 0 END
    WHERE id = (SELECT id FROM lastcall_jobs WHERE id = $1 FOR NO KEY UPDATE NOWAIT)
        AND status IN ('pending', 'failed', 'cancelled')
    RETURNING *, lastcall_announce(queue, type, keyed, run_at)
)
SELECT {columns} FROM retried
