-- A file named which_* stands for {which}. A job that was cancelled while it
-- ran waits for the end of that run, unless its worker has died. One that was cancelled
-- before its first run takes its unique key back, and is not retried if another has that.
WITH job AS (
    SELECT id AS job_id,
        CASE WHEN status = 'cancelled' AND started_at IS NULL THEN former_unique_key END AS its_key,
        CASE WHEN NOT EXISTS (SELECT FROM lastcall_workers w WHERE w.id = j.worker AND w.died) THEN run_ends_by END AS free_at
    FROM lastcall_jobs j WHERE {which}
), retried AS (
    UPDATE lastcall_jobs j SET status = 'pending', run_at = greatest(statement_timestamp(), free_at),
        unique_key = coalesce(its_key, unique_key), retried_at = clock_timestamp(),
        finished_at = NULL, crashes = 0, attempts = CASE status WHEN 'pending' THEN attempts ELSE 0 END
    FROM job WHERE id = job_id AND status IN ('pending', 'failed', 'cancelled')
        AND NOT EXISTS (SELECT FROM lastcall_jobs other WHERE other.unique_key = its_key AND other.id <> job_id)
    RETURNING j.*, lastcall_announce(queue, type, keyed, run_at)
)
SELECT {columns} FROM retried
