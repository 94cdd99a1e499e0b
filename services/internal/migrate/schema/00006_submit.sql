-- Storing new jobs. Why these are functions, and their settings, is told in 00002_claim.sql.

-- +goose Up

-- lastcall_new_rows turns the columns of a batch into rows. The payloads come one to
-- a line, which spares both sides the quoting that an array needs. An array may end
-- early: the next five then repeat their first value, and the last three are NULL.
-- +goose StatementBegin
CREATE FUNCTION lastcall_new_rows(
    ids uuid[], payloads text, types text[], queues text[], all_headers text[], attempt_limits integer[],
    timeouts_ms bigint[], run_ats timestamptz[], all_terms lastcall_terms[], ordinals bigint[]
) RETURNS TABLE (
    id uuid, payload json, payload_bytes integer, type text, queue text, headers json, max_attempts integer,
    timeout_ms bigint, run_at timestamptz, terms lastcall_terms, ordinal bigint
) LANGUAGE sql STABLE AS $$
    SELECT id, payload::json, octet_length(payload), coalesce(type, types[1]), coalesce(queue, queues[1]),
        nullif(coalesce(headers, all_headers[1]), '')::json, coalesce(max_attempts, attempt_limits[1]),
        coalesce(timeout_ms, timeouts_ms[1]), coalesce(run_at, statement_timestamp()), terms, ordinal
    FROM ( -- unnest in FROM would first copy each array, to the disk if it is large
        SELECT unnest(ids) AS id, unnest(string_to_array(payloads, E'\n')) AS payload, unnest(types) AS type,
            unnest(queues) AS queue, unnest(all_headers) AS headers, unnest(attempt_limits) AS max_attempts,
            unnest(timeouts_ms) AS timeout_ms, unnest(run_ats) AS run_at, unnest(all_terms) AS terms,
            unnest(ordinals) AS ordinal) given
$$;
-- +goose StatementEnd

-- lastcall_submit stores a batch of jobs. A job in an order takes the next ordinal,
-- unless one was reserved for it. The last two are for children: see 00016_children.sql.
-- +goose StatementBegin
CREATE FUNCTION lastcall_submit(
    ids uuid[], payloads text, types text[], queues text[], all_headers text[], attempt_limits integer[],
    timeouts_ms bigint[], run_ats timestamptz[], all_terms lastcall_terms[], ordinals bigint[], announcements integer[],
    their_parent uuid, their_gather text
) RETURNS timestamptz LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    created timestamptz := statement_timestamp();
    n integer;
BEGIN
    INSERT INTO lastcall_jobs (id, type, queue, payload, payload_bytes, headers, max_attempts, timeout_ms,
        created_at, run_at, keyed, line, ordinal, tenant, keys, maximums, parent, parent_gather)
    SELECT id, type, queue, payload, payload_bytes, headers, max_attempts, timeout_ms,
        created, run_at, (terms).line IS NOT NULL, (terms).line,
        CASE WHEN (terms).in_order THEN coalesce(ordinal, nextval('lastcall_ordinals')) ELSE 0 END,
        (terms).tenant, (terms).keys, (terms).maximums, their_parent, their_gather
    FROM lastcall_new_rows(ids, payloads, types, queues, all_headers, attempt_limits, timeouts_ms, run_ats,
        all_terms, ordinals);
    IF all_terms IS NOT NULL THEN
        INSERT INTO lastcall_turns
        SELECT DISTINCT ON ((terms).line, queue, type)
            (terms).line, id, run_at, queue, type, coalesce((terms).tenant, ''), (terms).maximums[1],
            NULL::text, (SELECT lastcall_generation()) -- once, and not for each row
        FROM lastcall_new_rows(ids, NULL, types, queues, NULL, NULL, NULL, run_ats, all_terms, NULL)
        WHERE (terms).line IS NOT NULL ORDER BY (terms).line, queue, type, run_at, id;
    END IF;
    FOREACH n IN ARRAY coalesce(announcements, '{}') LOOP
        PERFORM lastcall_announce(coalesce(queues[n + 1], queues[1]), coalesce(types[n + 1], types[1]),
            all_terms[n + 1].line IS NOT NULL, coalesce(run_ats[n + 1], created));
    END LOOP;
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
