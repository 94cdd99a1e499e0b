-- It is lastcall_submit for jobs with idempotency keys ($13, with their fingerprints in $14) or unique
-- keys ($15), and takes the keys in the order given. It returns the time, and the jobs that it wrote.
WITH stored AS (
    INSERT INTO lastcall_jobs AS j (id, type, queue, payload, payload_bytes, headers, max_attempts, timeout_ms,
        created_at, run_at, idempotency_key, fingerprint, unique_key, keyed, line, ordinal, tenant, keys, maximums)
    SELECT s.id, s.type, s.queue, convert_from(substring($4::bytea FROM s.start + 1 FOR s.size), 'UTF8')::json, s.size,
        nullif(s.headers, '')::json, s.max_attempts, s.timeout_ms,
        statement_timestamp(), coalesce(s.run_at, statement_timestamp()),
        nullif(s.idempotency_key, ''), nullif(s.fingerprint, ''), nullif(s.unique_key, ''),
        s.line IS NOT NULL, s.line, coalesce(s.ordinal, 0), s.tenant, s.keys, s.maximums
    FROM unnest($1::uuid[], $2::text[], $3::text[], $5::integer[], $6::integer[], $7::text[], $8::integer[], $9::bigint[],
        $10::timestamptz[], $11::lastcall_terms[], $12::bigint[], $13::text[], $14::text[], $15::text[])
        AS s(id, type, queue, start, size, headers, max_attempts, timeout_ms, run_at,
            line, in_order, tenant, keys, maximums, ordinal, idempotency_key, fingerprint, unique_key)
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
