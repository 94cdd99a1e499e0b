-- Storing new jobs. Why these are functions, and their settings, is told in 00002_claim.sql.

-- +goose Up

-- lastcall_submit stores a batch of jobs. Their payloads come end to end, which
-- spares both sides the quoting that an array needs. A job in an order takes the
-- next ordinal, unless one was reserved for it.
-- +goose StatementBegin
CREATE FUNCTION lastcall_submit(
    ids uuid[], types text[], queues text[], payloads bytea, offsets integer[], sizes integer[], all_headers text[],
    attempt_limits integer[], timeouts_ms bigint[], run_ats timestamptz[], all_terms lastcall_terms[],
    ordinals bigint[], announcements integer[]
) RETURNS timestamptz LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    created timestamptz := statement_timestamp();
BEGIN
    INSERT INTO lastcall_jobs (id, type, queue, payload, payload_bytes, headers, max_attempts, timeout_ms, created_at, run_at,
        keyed, line, ordinal, tenant, keys, maximums)
    SELECT s.id, s.type, s.queue, convert_from(substring(payloads FROM s.start + 1 FOR s.size), 'UTF8')::json, s.size,
        nullif(s.headers, '')::json, s.max_attempts, s.timeout_ms, created, coalesce(s.run_at, created),
        s.line IS NOT NULL, s.line, CASE WHEN s.in_order THEN coalesce(s.ordinal, nextval('lastcall_ordinals')) ELSE 0 END,
        s.tenant, s.keys, s.maximums
    FROM unnest(ids, types, queues, offsets, sizes, all_headers, attempt_limits, timeouts_ms, run_ats, all_terms, ordinals)
        AS s(id, type, queue, start, size, headers, max_attempts, timeout_ms, run_at, line, in_order, tenant, keys, maximums,
            ordinal);
    IF all_terms IS NOT NULL THEN
        INSERT INTO lastcall_turns
        SELECT DISTINCT ON (s.line, s.queue, s.type)
            s.line, s.id, coalesce(s.run_at, created), s.queue, s.type, coalesce(s.tenant, ''), s.maximums[1]
        FROM unnest(ids, types, queues, run_ats, all_terms) AS s(id, type, queue, run_at, line, in_order, tenant, keys, maximums)
        WHERE s.line IS NOT NULL ORDER BY s.line, s.queue, s.type, 3, 2;
    END IF;
    IF announcements IS NOT NULL THEN
        PERFORM lastcall_announce(queues[n + 1], types[n + 1], all_terms[n + 1].line IS NOT NULL, coalesce(run_ats[n + 1], created))
        FROM unnest(announcements) AS n;
    END IF;
    RETURN created;
END $$;
-- +goose StatementEnd

-- lastcall_submit_one stores a job, and returns its time of creation, or NULL if
-- one of its keys is taken. The job is due from this statement, and not from the
-- start of the caller's transaction, so that it lands near the end of its lane.
-- +goose StatementBegin
CREATE FUNCTION lastcall_submit_one(
    new_id uuid, new_type text, new_queue text, new_payload text, new_headers text, attempt_limit integer,
    new_timeout_ms bigint, new_run_at timestamptz, new_key text, new_fingerprint text, new_unique_key text,
    terms lastcall_terms, announce boolean
) RETURNS timestamptz LANGUAGE plpgsql AS $$
DECLARE
    created timestamptz := statement_timestamp();
    due timestamptz := coalesce(new_run_at, created);
BEGIN
    IF new_key = '' AND new_unique_key = '' AND terms.line IS NULL THEN -- an insert that is ready for a conflict is slower
        INSERT INTO lastcall_jobs (id, type, queue, payload, payload_bytes, headers, max_attempts, timeout_ms,
            created_at, run_at)
        VALUES (new_id, new_type, new_queue, new_payload::json, octet_length(new_payload),
            nullif(new_headers, '')::json, attempt_limit, new_timeout_ms, created, due);
    ELSE
        INSERT INTO lastcall_jobs (id, type, queue, payload, payload_bytes, headers, max_attempts, timeout_ms,
            created_at, run_at, idempotency_key, fingerprint, unique_key, keyed, line, ordinal, tenant, keys, maximums)
        VALUES (new_id, new_type, new_queue, new_payload::json, octet_length(new_payload),
            nullif(new_headers, '')::json, attempt_limit, new_timeout_ms, created, due,
            nullif(new_key, ''), nullif(new_fingerprint, ''), nullif(new_unique_key, ''),
            terms.line IS NOT NULL, terms.line, CASE WHEN terms.in_order THEN nextval('lastcall_ordinals') ELSE 0 END,
            terms.tenant, terms.keys, terms.maximums)
        ON CONFLICT DO NOTHING;
        IF NOT FOUND THEN
            RETURN NULL;
        END IF;
        IF terms.line IS NOT NULL THEN
            INSERT INTO lastcall_turns
            VALUES (terms.line, new_id, due, new_queue, new_type, coalesce(terms.tenant, ''), terms.maximums[1]);
        END IF;
    END IF;
    IF announce THEN
        PERFORM lastcall_announce(new_queue, new_type, terms.line IS NOT NULL, due);
    END IF;
    RETURN created;
END $$;
-- +goose StatementEnd
