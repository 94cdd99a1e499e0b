-- $1 how many of the table's pages to read.
WITH sample AS (
    SELECT least(100, 100.0 * $1 * current_setting('block_size')::integer
        / greatest(pg_relation_size('lastcall_jobs'), 1))::real AS percent
)
SELECT queue, round(count(*) * 100 / (SELECT percent FROM sample))::bigint AS jobs,
    CASE WHEN status = 'failed' THEN 'failed'
        WHEN run_at = lastcall_never() THEN 'held'
        WHEN run_at <= now() AND keyed AND lastcall_is_held((SELECT lastcall_generation()), line, ordinal > 0) THEN 'held'
        WHEN run_at <= now() THEN 'waiting'
        WHEN attempts > 0 THEN 'retrying' ELSE 'scheduled' END AS state
FROM lastcall_jobs TABLESAMPLE SYSTEM ((SELECT percent FROM sample)) REPEATABLE (0)
WHERE status IN ('pending', 'failed')
GROUP BY queue, state
