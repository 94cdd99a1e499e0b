-- It is lastcall_submit for jobs with idempotency keys ($11, with their fingerprints in $12) or unique
-- keys ($13), and takes the keys in the order given. It returns the time, and the jobs that it wrote.
WITH stored AS (
    INSERT INTO lastcall_jobs AS j (id, type, queue, payload, payload_bytes, headers, max_attempts, timeout_ms,
        created_at, run_at, idempotency_key, fingerprint, unique_key, keyed, line, ordinal, tenant, keys, maximums)
    SELECT id, type, queue, payload, payload_bytes, headers, max_attempts, timeout_ms,
        statement_timestamp(), run_at, idempotency_key, fingerprint, unique_key,
        (terms).line IS NOT NULL, (terms).line, coalesce(ordinal, 0), (terms).tenant, (terms).keys, (terms).maximums
    FROM ROWS FROM (
        lastcall_new_rows($1, $2, $3, $4, $5, $6, $7, $8, $9, $10),
        unnest($11::text[]), unnest($12::text[]), unnest($13::text[])
    ) AS s(id, payload, payload_bytes, type, queue, headers, max_attempts, timeout_ms, run_at, terms, ordinal,
        idempotency_key, fingerprint, unique_key)
    {on conflict}
    RETURNING id, queue, type, run_at, keyed, line, tenant, maximums
), turns AS (
    INSERT INTO lastcall_turns
    SELECT DISTINCT ON (line, queue, type) line, id, run_at, queue, type, coalesce(tenant, ''), maximums[1]
    FROM stored WHERE keyed ORDER BY line, queue, type, run_at, id
), announced AS (
    SELECT lastcall_announce(queue, type, keyed, min(run_at))
    FROM stored WHERE run_at <= statement_timestamp() GROUP BY queue, type, keyed
)
SELECT statement_timestamp(), ARRAY(SELECT id FROM stored) WHERE (SELECT count(*) FROM announced) >= 0
