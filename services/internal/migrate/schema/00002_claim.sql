-- Workers claim jobs straight from this table.
--
-- The unfinished jobs of one queue and type are a lane, in order of run_at. A
-- claim changes no indexed column, so it rewrites the row within its page and
-- touches no index. That is why no index may mention status.
--
-- lastcall_step, queued_at and its index serve only processes of schema 1, which
-- may still be running. Either kind of worker raises delivery to take a job, so
-- each fences the other.

-- +goose Up
SET LOCAL statement_timeout = 0;
ALTER TABLE lastcall_jobs
    ADD COLUMN payload_bytes integer,        -- none for a job of schema 1
    ADD COLUMN setback text COLLATE "C",     -- status, if that is failed or cancelled
    ADD COLUMN run_ends_by timestamptz,      -- set while a run of a cancelled job may go on
    ADD COLUMN unique_key text,              -- until it is claimed or cancelled
    -- A keyed job is in a line, and 00005_keys.sql decides when it starts.
    ADD COLUMN keyed boolean NOT NULL DEFAULT false,
    ADD COLUMN line uuid,
    ADD COLUMN ordinal bigint NOT NULL DEFAULT 0, -- its place in an order
    ADD COLUMN tenant text COLLATE "C",
    ADD COLUMN keys text[],
    ADD COLUMN maximums integer[],           -- of the keys, the least first
    -- Postgres parses a check anew for each statement, so this one is short.
    DROP CONSTRAINT lastcall_jobs_times_fit_status,
    ADD CONSTRAINT lastcall_jobs_finished_fits_status
        CHECK ((finished_at IS NULL) = (status = ANY ('{pending,running}'))) NOT VALID,
    SET (fillfactor = 50);
DROP INDEX lastcall_jobs_by_status, lastcall_jobs_by_type, lastcall_jobs_by_queue, lastcall_jobs_waiting;

UPDATE lastcall_jobs SET setback = status WHERE status IN ('failed', 'cancelled');

-- This runs after the update, as a trigger before it would lock every row first.
-- +goose StatementBegin
CREATE FUNCTION lastcall_note_setback() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE lastcall_jobs SET setback = CASE WHEN status IN ('failed', 'cancelled') THEN status END WHERE id = NEW.id;
    RETURN NULL;
END $$;
-- +goose StatementEnd
CREATE TRIGGER lastcall_note_setback AFTER UPDATE OF status ON lastcall_jobs FOR EACH ROW
    WHEN (coalesce(NEW.setback <> NEW.status, NEW.status = ANY ('{failed,cancelled}')))
    EXECUTE FUNCTION lastcall_note_setback();

-- A stage is a status, except that pending and running are both unfinished.
CREATE FUNCTION lastcall_stage(finished_at timestamptz, setback text) RETURNS text LANGUAGE sql IMMUTABLE
    AS $$ SELECT CASE WHEN finished_at IS NULL THEN 'unfinished' ELSE coalesce(setback, 'completed') END $$;

-- A group is the jobs of one queue, type and stage. Its number is quicker to index than its names.
CREATE FUNCTION lastcall_group(queue text, type text, stage text) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
    SELECT hashtextextended(queue COLLATE "C", hashtextextended(type COLLATE "C", hashtextextended(stage COLLATE "C", 0)))
$$;

CREATE INDEX lastcall_jobs_lanes ON lastcall_jobs (keyed, queue, type, run_at, id) WHERE finished_at IS NULL;
CREATE INDEX lastcall_jobs_lines ON lastcall_jobs (line, ordinal, run_at, id)
    WHERE keyed AND (finished_at IS NULL OR ordinal > 0 AND setback = 'failed');
CREATE UNIQUE INDEX lastcall_jobs_by_unique_key ON lastcall_jobs (unique_key) WHERE unique_key IS NOT NULL;
CREATE INDEX lastcall_jobs_groups ON lastcall_jobs (lastcall_group(queue, type, lastcall_stage(finished_at, setback)), id);

-- Terms are what a submission says of a keyed job.
CREATE TYPE lastcall_terms AS (line uuid, in_order boolean, tenant text, keys text[], maximums integer[]);
CREATE SEQUENCE lastcall_ordinals;

-- lz4 is many times quicker than the default, where the server has it.
-- +goose StatementBegin
DO $$
BEGIN
    EXECUTE 'ALTER TABLE lastcall_jobs ALTER payload SET COMPRESSION lz4';
EXCEPTION WHEN feature_not_supported OR syntax_error THEN
    NULL;
END $$;
-- +goose StatementEnd

-- What follows are functions so that their plans are kept, which prepared
-- statements cannot do behind PgBouncer. A plan that was made for a small table
-- must suit a large one. So their settings forbid sorts and scans, and each
-- statement asks for an order that only the right index has. Where it looks for
-- one value it gives a range, or Postgres would see that the order is no matter.

-- lastcall_submit stores a batch of jobs. Their payloads come end to end, which
-- spares both sides the quoting that an array needs.
-- +goose StatementBegin
CREATE FUNCTION lastcall_submit(
    ids uuid[], types text[], queues text[], payloads bytea, offsets integer[], sizes integer[], all_headers text[],
    attempt_limits integer[], timeouts_ms bigint[], run_ats timestamptz[], all_terms lastcall_terms[],
    announcements integer[]
) RETURNS timestamptz LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    created timestamptz := statement_timestamp();
BEGIN
    INSERT INTO lastcall_jobs (id, type, queue, payload, payload_bytes, headers, max_attempts, timeout_ms, created_at, run_at,
        keyed, line, ordinal, tenant, keys, maximums)
    SELECT s.id, s.type, s.queue, convert_from(substring(payloads FROM s.start + 1 FOR s.size), 'UTF8')::json, s.size,
        nullif(s.headers, '')::json, s.max_attempts, s.timeout_ms, created, coalesce(s.run_at, created),
        s.line IS NOT NULL, s.line, CASE WHEN s.in_order THEN nextval('lastcall_ordinals') ELSE 0 END, s.tenant, s.keys, s.maximums
    FROM unnest(ids, types, queues, offsets, sizes, all_headers, attempt_limits, timeouts_ms, run_ats, all_terms)
        AS s(id, type, queue, start, size, headers, max_attempts, timeout_ms, run_at, line, in_order, tenant, keys, maximums);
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

-- lastcall_announce tells workers, at the commit, where in which lane a job is.
CREATE FUNCTION lastcall_announce(queue text, type text, keyed boolean, run_at timestamptz) RETURNS void LANGUAGE sql AS $$
    SELECT pg_notify('lastcall_jobs', json_build_object('queue', queue, 'type', type, 'keyed', keyed, 'run_at', run_at)::text)
$$;

-- lastcall_record stores a worker's outcomes, each only if the job is still that
-- claim's. It passes over a row that is locked. It returns whether all were stored.
-- +goose StatementBegin
CREATE FUNCTION lastcall_record(
    me text, ids uuid[], claims bigint[], verdicts text[], delays_ms bigint[], errors text[], results text[],
    checkpoints text[]
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    stored integer;
BEGIN
    UPDATE lastcall_jobs j SET
        status = CASE WHEN o.verdict IN ('completed', 'failed', 'cancelled') THEN o.verdict ELSE 'pending' END,
        finished_at = CASE WHEN o.verdict IN ('completed', 'failed', 'cancelled') THEN now() END,
        attempts = j.attempts - (o.verdict IN ('yielded', 'interrupted', 'unstarted'))::integer,
        crashes = CASE WHEN o.verdict = 'unstarted' THEN j.crashes ELSE 0 END,
        started_at = CASE WHEN o.verdict <> 'unstarted' OR j.attempts > 1 THEN j.started_at END,
        run_at = CASE WHEN o.verdict IN ('retry', 'yielded') THEN now() + o.delay_ms * interval '1 ms' ELSE j.run_at END,
        last_error = coalesce(nullif(o.error, ''), j.last_error),
        result = CASE WHEN o.verdict = 'unstarted' THEN j.result ELSE nullif(o.result, '')::json END,
        checkpoint = CASE WHEN o.verdict <> 'completed' THEN coalesce(nullif(o.checkpoint, '')::json, j.checkpoint) END
    FROM (
        SELECT held.place, o.*
        FROM unnest(ids, claims, verdicts, delays_ms, errors, results, checkpoints)
            AS o(id, claim, verdict, delay_ms, error, result, checkpoint),
        LATERAL (
            SELECT h.ctid AS place FROM lastcall_jobs h
            WHERE h.id BETWEEN o.id AND o.id AND h.delivery = o.claim AND h.status = 'running' AND h.worker = me
            ORDER BY h.id FOR NO KEY UPDATE SKIP LOCKED) held
    ) o
    WHERE j.ctid = o.place;
    GET DIAGNOSTICS stored = ROW_COUNT;
    RETURN stored = cardinality(ids);
END $$;
-- +goose StatementEnd

-- lastcall_complete is a quicker lastcall_record for jobs that have all completed.
-- It looks for each row where the claim left it, and gives up if one is locked.
-- +goose StatementBegin
CREATE FUNCTION lastcall_complete(me text, ids uuid[], claims bigint[], places tid[], results text[])
RETURNS boolean LANGUAGE plpgsql SET lock_timeout = '1ms' AS $$
DECLARE
    stored integer;
BEGIN
    UPDATE lastcall_jobs j
    SET status = 'completed', finished_at = now(), crashes = 0, result = nullif(o.result, '')::json, checkpoint = NULL
    FROM unnest(ids, claims, places, results) AS o(id, claim, place, result)
    WHERE j.ctid = o.place AND (j.id = o.id) IS TRUE -- so spelled that the primary key is not read
        AND j.delivery = o.claim AND j.status = 'running' AND j.worker = me;
    GET DIAGNOSTICS stored = ROW_COUNT;
    RETURN stored = cardinality(ids);
EXCEPTION WHEN lock_not_available THEN
    RETURN false;
END $$;
-- +goose StatementEnd

-- lastcall_end_cancelled_run lets a job start at once that was cancelled while it
-- ran, and then retried. Until now it had to wait for that run.
-- +goose StatementBegin
CREATE FUNCTION lastcall_end_cancelled_run(job uuid, claim bigint) RETURNS void LANGUAGE sql AS $$
    UPDATE lastcall_jobs SET run_ends_by = NULL, run_at = CASE status WHEN 'pending' THEN now() ELSE run_at END
    WHERE id = (SELECT id FROM lastcall_jobs WHERE id = job FOR NO KEY UPDATE SKIP LOCKED) AND delivery = claim
$$;
-- +goose StatementEnd

-- lastcall_trade is one round trip of a worker: it records outcomes, and claims
-- the oldest due jobs of each queue. Each lane is read from a cursor, so the time
-- does not grow with the dead rows that an old snapshot keeps behind it.
--
-- taken and deferred are jobs that the caller has chosen and locked already.
-- Outcomes come with places if all are completions, and else with verdicts.
-- The lanes of a queue stand together, and each has its queue's number in wanted.
-- A suspect is a job that two workers have died under. Only one is claimed, and
-- only if allowed; the others wait a second. No job is claimed once room is used up.
--
-- It returns three kinds of row:
--   state  how a job stands, for each outcome, unless all were stored
--   lane   a lane's new cursor, and whether it may have more
--   job    a job that is now this worker's
-- +goose StatementBegin
CREATE FUNCTION lastcall_trade(
    me text,
    ids uuid[], claims bigint[], places tid[], results text[],
    verdicts text[], delays_ms bigint[], errors text[], checkpoints text[],
    queues text[], types text[], cursor_times timestamptz[], cursor_ids uuid[], wanted integer[],
    room bigint, suspect_allowed boolean, taken tid[], deferred tid[]
) RETURNS TABLE (
    kind text, more boolean, run_at timestamptz, id uuid, claim bigint, status text, queue text, type text,
    attempts integer, max_attempts integer, timeout_ms bigint, suspect boolean, payload json, headers json, checkpoint json,
    row_place tid
) LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_hashjoin = off SET enable_mergejoin = off SET enable_sort = off SET enable_incremental_sort = off
AS $$
DECLARE
    all_stored boolean := true;
    oldest integer[]; -- the lane of each of the queue's oldest jobs; NULL if it has one lane
    share integer;
    seen integer;
    due record;
    cancelled_run boolean;
BEGIN
    IF places IS NOT NULL THEN
        all_stored := lastcall_complete(me, ids, claims, places, results);
        IF NOT all_stored THEN
            verdicts := array_fill('completed'::text, ARRAY[cardinality(ids)]);
        END IF;
    END IF;
    IF verdicts IS NOT NULL THEN
        all_stored := lastcall_record(me, ids, claims, verdicts, delays_ms, errors, results, checkpoints);
    END IF;
    IF NOT all_stored THEN
        kind := 'state';
        FOR id, claim, status, cancelled_run IN
            SELECT o.id, j.delivery, j.status, j.run_ends_by IS NOT NULL AND j.delivery = o.claim
            FROM unnest(ids, claims) AS o(id, claim) LEFT JOIN LATERAL (
                SELECT * FROM lastcall_jobs h WHERE h.id BETWEEN o.id AND o.id ORDER BY h.id LIMIT 1) j ON true
        LOOP
            IF cancelled_run THEN
                status := 'cancelled';
                PERFORM lastcall_end_cancelled_run(id, claim);
            END IF;
            RETURN NEXT;
        END LOOP;
    END IF;

    kind := 'lane';
    FOR n IN 1 .. coalesce(cardinality(types), 0) LOOP
        IF queues[n] IS DISTINCT FROM queues[n - 1] THEN
            oldest := NULL;
            IF queues[n] = queues[n + 1] THEN
                oldest := ARRAY(
                    SELECT l FROM unnest(array_positions(queues, queues[n])) AS l, LATERAL (
                        SELECT j.run_at, j.id FROM lastcall_jobs j
                        WHERE NOT j.keyed AND j.queue = queues[l] AND j.type = types[l] AND j.finished_at IS NULL
                            AND (j.run_at, j.id) >= (cursor_times[l], cursor_ids[l]) AND j.run_at <= now()
                            AND j.status = 'pending'
                        ORDER BY j.run_at, j.id LIMIT wanted[n]) front
                    ORDER BY front.run_at, front.id LIMIT wanted[n]);
            END IF;
        END IF;
        share := coalesce(cardinality(array_positions(oldest, n)), wanted[n]);

        run_at := cursor_times[n];
        id := cursor_ids[n];
        seen := 0;
        IF share > 0 AND room > 0 THEN
            FOR due IN
                SELECT j.ctid AS place, j.run_at, j.id, j.crashes >= 2 AS suspect,
                    coalesce(j.payload_bytes, octet_length(j.payload::text))
                        + coalesce(octet_length(j.checkpoint::text), 0) AS bytes
                FROM lastcall_jobs j
                WHERE NOT j.keyed AND j.queue = queues[n] AND j.type = types[n] AND j.finished_at IS NULL
                    AND (j.run_at, j.id) >= (cursor_times[n], cursor_ids[n]) AND j.run_at <= now()
                    AND j.status = 'pending'
                ORDER BY j.run_at, j.id LIMIT share FOR NO KEY UPDATE SKIP LOCKED
            LOOP
                seen := seen + 1;
                run_at := due.run_at;
                id := due.id;
                IF due.suspect AND NOT suspect_allowed THEN
                    deferred := deferred || due.place;
                    CONTINUE;
                END IF;
                suspect_allowed := suspect_allowed AND NOT due.suspect;
                taken := taken || due.place;
                room := room - due.bytes;
                EXIT WHEN room <= 0;
            END LOOP;
        END IF;
        more := room <= 0 OR seen = share AND coalesce(cardinality(oldest), wanted[n]) = wanted[n];
        IF NOT more THEN
            run_at := now();
        END IF;
        RETURN NEXT;
    END LOOP;

    IF deferred IS NOT NULL THEN
        UPDATE lastcall_jobs j SET run_at = now() + interval '1 second' WHERE j.ctid = ANY (deferred);
    END IF;
    IF taken IS NOT NULL THEN
        RETURN QUERY
        UPDATE lastcall_jobs j SET status = 'running', worker = me, started_at = now(), queued_at = NULL,
            run_ends_by = NULL, unique_key = NULL, delivery = j.delivery + 1, attempts = j.attempts + 1
        WHERE j.ctid = ANY (taken)
        RETURNING 'job', NULL::boolean, NULL::timestamptz, j.id, j.delivery, NULL, j.queue, j.type,
            j.attempts, j.max_attempts, j.timeout_ms, j.crashes >= 2, j.payload, j.headers, j.checkpoint, j.ctid;
    END IF;
END $$;
-- +goose StatementEnd

-- lastcall_fronts returns the front of every lane: its first pending job, and the
-- running ones before that. Its time does not grow with a backlog.
-- +goose StatementBegin
CREATE FUNCTION lastcall_fronts()
RETURNS TABLE (queue text, type text, id uuid, run_at timestamptz, status text, claim bigint, worker text,
    started_at timestamptz)
LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_sort = off SET enable_incremental_sort = off
AS $$
DECLARE
    last_queue text := '';
    last_type text := '';
BEGIN
    <<lanes>> LOOP
        FOR queue, type, id, run_at, status, claim, worker, started_at IN
            SELECT j.queue, j.type, j.id, j.run_at, j.status, j.delivery, j.worker, j.started_at FROM lastcall_jobs j
            WHERE j.finished_at IS NULL AND (j.keyed, j.queue, j.type) > (false, last_queue, last_type) AND j.keyed < true
            ORDER BY j.keyed, j.queue, j.type, j.run_at, j.id
        LOOP
            RETURN NEXT;
            IF status = 'pending' THEN
                last_queue := queue;
                last_type := type;
                CONTINUE lanes;
            END IF;
        END LOOP;
        RETURN;
    END LOOP;
END $$;
-- +goose StatementEnd

-- lastcall_groups returns each queue, type and stage that some job has, by one
-- step in the index for each.
-- +goose StatementBegin
CREATE FUNCTION lastcall_groups() RETURNS TABLE (queue text, type text, stage text) LANGUAGE plpgsql STABLE ROWS 10
SET plan_cache_mode = force_generic_plan SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_sort = off SET enable_incremental_sort = off
AS $$
DECLARE
    last_group bigint := -9223372036854775807;
BEGIN
    LOOP
        SELECT lastcall_group(j.queue, j.type, lastcall_stage(j.finished_at, j.setback)),
            j.queue, j.type, lastcall_stage(j.finished_at, j.setback)
        INTO last_group, queue, type, stage
        FROM lastcall_jobs j WHERE lastcall_group(j.queue, j.type, lastcall_stage(j.finished_at, j.setback)) > last_group
        ORDER BY 1 LIMIT 1;
        EXIT WHEN NOT FOUND;
        RETURN NEXT;
    END LOOP;
END $$;
-- +goose StatementEnd

-- lastcall_newest returns the IDs of the newest jobs of a group before an ID.
-- +goose StatementBegin
CREATE FUNCTION lastcall_newest(of_queue text, of_type text, of_stage text, of_status text, before uuid, most integer)
RETURNS SETOF uuid LANGUAGE plpgsql STABLE ROWS 50
SET plan_cache_mode = force_generic_plan SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_sort = off SET enable_incremental_sort = off
AS $$
DECLARE
    wanted bigint := lastcall_group(of_queue, of_type, of_stage);
BEGIN
    RETURN QUERY SELECT j.id FROM lastcall_jobs j
    WHERE (lastcall_group(j.queue, j.type, lastcall_stage(j.finished_at, j.setback)), j.id) < (wanted, before)
        AND lastcall_group(j.queue, j.type, lastcall_stage(j.finished_at, j.setback)) >= wanted
        AND of_status IN ('', j.status)
    ORDER BY lastcall_group(j.queue, j.type, lastcall_stage(j.finished_at, j.setback)) DESC, j.id DESC LIMIT most;
END $$;
-- +goose StatementEnd

-- lastcall_lane returns the first jobs of a lane that are due, or that are not. A
-- suspect that a claim has put off for a second counts as due.
-- +goose StatementBegin
CREATE FUNCTION lastcall_lane(of_queue text, of_type text, are_due boolean, most integer)
RETURNS TABLE (id uuid, status text, attempts integer, since timestamptz) LANGUAGE plpgsql STABLE ROWS 50
SET plan_cache_mode = force_generic_plan SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_sort = off SET enable_incremental_sort = off
AS $$
DECLARE
    after timestamptz := CASE WHEN are_due THEN '-infinity' ELSE now() END;
    until timestamptz := CASE WHEN are_due THEN now() + interval '1 second' ELSE 'infinity' END;
BEGIN
    RETURN QUERY SELECT j.id, j.status, j.attempts,
        CASE WHEN j.crashes >= 2 THEN j.started_at ELSE greatest(j.run_at, j.created_at) END
    FROM (
        -- A keyed job that runs may be anywhere in its lane.
        SELECT held.* FROM lastcall_holds h, LATERAL (
            SELECT * FROM lastcall_jobs j WHERE j.id BETWEEN h.job AND h.job ORDER BY j.id LIMIT 1) held
        WHERE are_due AND held.queue = of_queue AND held.type = of_type AND held.status = 'running' AND held.delivery = h.claim
        UNION ALL
        SELECT front.* FROM (VALUES (false), (true)) AS kind(keyed), LATERAL (
            SELECT * FROM lastcall_jobs j
            WHERE j.keyed = kind.keyed AND j.queue = of_queue AND j.type = of_type AND j.finished_at IS NULL
                AND j.run_at > after AND j.run_at <= until AND NOT (j.keyed AND j.status = 'running')
                AND are_due = (j.run_at <= now() OR j.crashes >= 2 AND j.run_at <= now() + interval '1 second')
            ORDER BY j.run_at, j.id LIMIT most) front
    ) j LIMIT most;
END $$;
-- +goose StatementEnd
