-- $1 unique key, $2 type, $3 payload, $4 headers, $5 run_at, $6 whether to fail rather than
-- wait for a lock. A job that is due already keeps its place. One of another type is returned as it is.
WITH waiting AS (
    SELECT id AS job, type = $2 AS same FROM lastcall_jobs
    WHERE unique_key = $1 AND (SELECT CASE WHEN $6 THEN set_config('lock_timeout', '2ms', true) ELSE '' END) IS NOT NULL
    FOR NO KEY UPDATE
), replaced AS (
    UPDATE lastcall_jobs SET payload = $3::text::json, payload_bytes = octet_length($3), headers = nullif($4, '')::json,
        run_at = coalesce($5::timestamptz, least(run_at, statement_timestamp()))
    FROM waiting WHERE id = waiting.job AND same
    RETURNING lastcall_jobs.*,
        CASE WHEN run_at <= statement_timestamp() THEN lastcall_announce(queue, type, keyed, run_at) END
)
SELECT {columns} FROM replaced
UNION ALL
SELECT {columns} FROM lastcall_jobs JOIN waiting ON id = waiting.job AND NOT same
