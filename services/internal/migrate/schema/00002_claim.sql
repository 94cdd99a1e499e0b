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
    ADD COLUMN error_kind bigint,            -- of last_error, if it has failed
    ADD COLUMN run_ends_by timestamptz,      -- set while a run of a cancelled job may go on
    ADD COLUMN unique_key text,              -- until it is claimed or cancelled
    ADD COLUMN former_unique_key text,       -- to take back, if it has not started after all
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

-- Errors are of one kind if they begin alike, but for mail addresses and words with a digit.
-- A status code counts. infra/queue has the same expression, for tasks.
CREATE FUNCTION lastcall_error_kind(error text) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
    SELECT hashtextextended(regexp_replace(split_part(ltrim(left(error, 300), E' \t\r\n'), E'\n', 1) COLLATE "C",
        '((?:status|code|HTTP|answered|returned|SQLSTATE)(?:: | |=)[A-Z]{0,2}\d\w{2,4}|[1-5]\d\d [A-Z])|[\w.+-]*[\d@][\w@.+-]*', '\1', 'g'), 0)
$$;

UPDATE lastcall_jobs SET setback = status, error_kind = CASE status WHEN 'failed' THEN lastcall_error_kind(last_error) END
WHERE status IN ('failed', 'cancelled');

-- This runs after the update, as a trigger before it would lock every row first.
-- +goose StatementBegin
CREATE FUNCTION lastcall_note_setback() RETURNS trigger LANGUAGE plpgsql
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off AS $$
BEGIN
    UPDATE lastcall_jobs SET setback = CASE WHEN status IN ('failed', 'cancelled') THEN status END,
        error_kind = CASE status WHEN 'failed' THEN lastcall_error_kind(last_error) END
    WHERE id = NEW.id;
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
CREATE INDEX lastcall_jobs_setbacks ON lastcall_jobs (setback, queue, type, (ordinal > 0), finished_at, id)
    WHERE setback IS NOT NULL;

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

-- lastcall_announce tells workers, at the commit, where in which lane a job is.
CREATE FUNCTION lastcall_announce(queue text, type text, keyed boolean, run_at timestamptz) RETURNS void LANGUAGE sql AS $$
    SELECT pg_notify('lastcall_jobs', json_build_object('queue', queue, 'type', type, 'keyed', keyed, 'run_at', run_at)::text)
$$;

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
--   job    a job that is now this worker's; more tells whether it is a child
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
            run_ends_by = NULL, unique_key = NULL, former_unique_key = j.unique_key,
            delivery = j.delivery + 1, attempts = j.attempts + 1
        WHERE j.ctid = ANY (taken)
        RETURNING 'job', j.parent IS NOT NULL, NULL::timestamptz, j.id, j.delivery, NULL, j.queue, j.type,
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
