-- What operators do with jobs: search them, and act on all that match.
-- Why these are functions, and their settings, is told in 00002_claim.sql.

-- +goose Up

-- A state is a status, except that a pending job is waiting, scheduled or retrying.
CREATE FUNCTION lastcall_state(status text, run_at timestamptz, attempts integer, moment timestamptz)
RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN status <> 'pending' THEN status
        WHEN run_at <= moment OR run_at = lastcall_never() THEN 'waiting'
        WHEN attempts > 0 THEN 'retrying' ELSE 'scheduled' END
$$;

-- A match is the part of a filter that no index serves. A field that is NULL matches any job.
CREATE TYPE lastcall_match AS (
    moment timestamptz, state text, tenant text, key text, error text, error_kind bigint, parent uuid, blocks text);

-- lastcall_has_key reports whether one of the keys has this name, with or without its kind.
-- +goose StatementBegin
CREATE FUNCTION lastcall_has_key(keys text[], name text) RETURNS boolean LANGUAGE plpgsql IMMUTABLE STRICT AS $$
DECLARE
    key text;
BEGIN
    FOREACH key IN ARRAY keys LOOP
        IF key IN (name, 'limit:' || name, 'order:' || name, 'rate:' || split_part(key, ':', 2) || ':' || name) THEN
            RETURN true;
        END IF;
    END LOOP;
    RETURN false;
END $$;
-- +goose StatementEnd

-- lastcall_has_follower reports whether an unfinished job comes after this place in an order.
-- +goose StatementBegin
CREATE FUNCTION lastcall_has_follower(of_line uuid, its_ordinal bigint) RETURNS boolean LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_sort = off AS $$
BEGIN
    RETURN (
        SELECT true FROM lastcall_jobs j
        WHERE j.keyed AND j.finished_at IS NULL AND j.line = of_line AND j.ordinal > its_ordinal
        ORDER BY j.ordinal LIMIT 1) IS NOT NULL;
END $$;
-- +goose StatementEnd

CREATE FUNCTION lastcall_matches(j lastcall_jobs, m lastcall_match) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT ((m.state IS NULL OR m.state IN (j.status, lastcall_state(j.status, j.run_at, j.attempts, m.moment)))
        AND (m.tenant IS NULL OR m.tenant = j.tenant)
        AND (m.error_kind IS NULL OR m.error_kind = j.error_kind)
        AND (m.parent IS NULL OR m.parent = j.parent)
        AND (m.key IS NULL OR m.key IN (j.idempotency_key, j.unique_key, j.former_unique_key) OR lastcall_has_key(j.keys, m.key))
        AND (m.blocks IS NULL OR j.status = 'failed' AND j.ordinal > 0 AND lastcall_has_follower(j.line, j.ordinal))
        AND (m.error IS NULL OR strpos(lower(j.last_error), lower(m.error)) > 0)) IS TRUE
$$;

-- lastcall_running returns the jobs of a lane that run. Those with no key were claimed at its
-- front, so it stops once it has passed over so many that are pending. Any that earlier jobs
-- have since pushed further back are found by their workers' last beats.
-- +goose StatementBegin
CREATE FUNCTION lastcall_running(of_queue text, of_type text, depth integer) RETURNS uuid[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    ids uuid[] := ARRAY(
        SELECT held.id FROM lastcall_holds h, LATERAL (
            SELECT * FROM lastcall_jobs j WHERE j.id BETWEEN h.job AND h.job ORDER BY j.id LIMIT 1) held
        WHERE held.queue = of_queue AND held.type = of_type AND held.status = 'running' AND held.delivery = h.claim);
    job record;
BEGIN
    FOR job IN
        SELECT j.id, j.status FROM lastcall_jobs j
        WHERE NOT j.keyed AND j.queue = of_queue AND j.type = of_type AND j.finished_at IS NULL ORDER BY j.run_at, j.id
    LOOP
        IF job.status = 'running' THEN
            ids := ids || job.id;
        ELSE
            depth := depth - 1;
            EXIT WHEN depth <= 0;
        END IF;
    END LOOP;
    IF depth <= 0 THEN
        ids := ids || ARRAY(
            SELECT held.id FROM lastcall_workers w, unnest(w.held) AS h(job), LATERAL (
                SELECT * FROM lastcall_jobs j WHERE j.id BETWEEN h.job AND h.job ORDER BY j.id LIMIT 1) held
            WHERE of_queue = ANY (w.queues) AND held.queue = of_queue AND held.type = of_type AND held.status = 'running');
    END IF;
    RETURN ids;
END $$;
-- +goose StatementEnd

-- A stream is some of the jobs of one queue and type, in the order of an index, from after a time and an ID.
--
--   lane      unfinished jobs up to a time, the next to be due first
--   running   those that run, the first to start first
--   setbacks  the failed or the cancelled that are in an order, or that are not; the last to end first
--   group     those of a stage, the newest first
CREATE TYPE lastcall_stream AS (
    number integer, source text, queue text, type text, stage text, keyed boolean, at timestamptz, id uuid,
    until timestamptz, depth integer, in_order boolean);

-- lastcall_read returns the next jobs of a stream, and whether each matches. So however few
-- match, its time is bounded, and the caller knows how far it has come.
-- +goose StatementBegin
CREATE FUNCTION lastcall_read(s lastcall_stream, m lastcall_match, most integer)
RETURNS TABLE (id uuid, at timestamptz, state text, error_kind bigint, matches boolean) LANGUAGE plpgsql STABLE ROWS 10
SET plan_cache_mode = force_generic_plan SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_sort = off SET enable_incremental_sort = off
AS $$
DECLARE
    wanted bigint;
    running uuid[];
BEGIN
    CASE s.source
    WHEN 'lane' THEN
        RETURN QUERY
        SELECT j.id, j.run_at, lastcall_state(j.status, j.run_at, j.attempts, m.moment), NULL::bigint,
            j.status = 'pending' AND lastcall_matches(j, m)
        FROM lastcall_jobs j
        WHERE j.keyed = s.keyed AND j.queue = s.queue AND j.type = s.type AND j.finished_at IS NULL
            AND (j.run_at, j.id) > (s.at, s.id) AND j.run_at <= s.until
        ORDER BY j.run_at, j.id LIMIT most;
    WHEN 'running' THEN
        running := lastcall_running(s.queue, s.type, s.depth);
        RETURN QUERY
        SELECT j.id, j.started_at, j.status, NULL::bigint, lastcall_matches(j, m) FROM lastcall_jobs j
        WHERE j.id = ANY (running) AND (j.started_at, j.id) > (s.at, s.id)
        ORDER BY j.started_at, j.id LIMIT most;
    WHEN 'setbacks' THEN
        RETURN QUERY
        SELECT j.id, j.finished_at, j.status, j.error_kind, lastcall_matches(j, m) FROM lastcall_jobs j
        WHERE j.setback = s.stage AND j.queue = s.queue AND j.type = s.type
            AND (j.ordinal > 0) = s.in_order AND (j.finished_at, j.id) < (s.at, s.id)
        ORDER BY j.finished_at DESC, j.id DESC LIMIT most;
    WHEN 'group' THEN
        wanted := lastcall_group(s.queue, s.type, s.stage);
        RETURN QUERY
        SELECT j.id, s.at, j.status, NULL::bigint, lastcall_matches(j, m) FROM lastcall_jobs j
        WHERE (lastcall_group(j.queue, j.type, lastcall_stage(j.finished_at, j.setback)), j.id) < (wanted, s.id)
            AND lastcall_group(j.queue, j.type, lastcall_stage(j.finished_at, j.setback)) >= wanted
        ORDER BY lastcall_group(j.queue, j.type, lastcall_stage(j.finished_at, j.setback)) DESC, j.id DESC LIMIT most;
    END CASE;
END $$;
-- +goose StatementEnd

-- lastcall_sample counts the jobs that match by state, in so many percent of the table's pages.
-- +goose StatementBegin
CREATE FUNCTION lastcall_sample(percent real, of_queue text, of_type text, m lastcall_match)
RETURNS TABLE (state text, seen bigint) LANGUAGE plpgsql STABLE ROWS 7
SET plan_cache_mode = force_custom_plan SET jit = off SET enable_sort = off
AS $$
BEGIN
    RETURN QUERY SELECT lastcall_state(j.status, j.run_at, j.attempts, m.moment), count(*)
    FROM lastcall_jobs j TABLESAMPLE SYSTEM (percent) REPEATABLE (0)
    WHERE of_queue IN ('', j.queue) AND of_type IN ('', j.type) AND lastcall_matches(j, m) GROUP BY 1;
END $$;
-- +goose StatementEnd

-- lastcall_retry makes jobs due, with a fresh set of attempts if they had ended. The caller has locked them.
-- One that was cancelled while it ran waits for the end of that run, unless its worker has died. One that
-- was cancelled before its first run takes its unique key back, and is not retried if another has that.
-- It clears setback and hook itself, which spares each row two more updates by triggers.
-- +goose StatementBegin
CREATE FUNCTION lastcall_retry(ids uuid[]) RETURNS SETOF lastcall_jobs LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_hashjoin = off SET enable_mergejoin = off
AS $$
BEGIN
    RETURN QUERY
    UPDATE lastcall_jobs j SET status = 'pending', setback = NULL, error_kind = NULL, hook = NULL, finished_at = NULL,
        run_at = greatest(statement_timestamp(), CASE WHEN j.run_ends_by IS NOT NULL AND NOT EXISTS (
            SELECT FROM lastcall_workers w WHERE w.id = j.worker AND w.died) THEN j.run_ends_by END),
        unique_key = CASE WHEN j.status = 'cancelled' AND j.started_at IS NULL THEN j.former_unique_key ELSE j.unique_key END,
        retried_at = clock_timestamp(), crashes = 0, attempts = CASE j.status WHEN 'pending' THEN j.attempts ELSE 0 END
    WHERE j.id = ANY (ids) AND j.status IN ('pending', 'failed', 'cancelled')
        AND (j.status <> 'cancelled' OR j.started_at IS NOT NULL OR (
            SELECT true FROM lastcall_jobs other WHERE other.unique_key = j.former_unique_key AND other.id <> j.id) IS NULL)
    RETURNING j.*;
    PERFORM lastcall_announce(queue, type, keyed, min(run_at)) FROM lastcall_jobs
    WHERE id = ANY (ids) AND status = 'pending' GROUP BY queue, type, keyed;
END $$;
-- +goose StatementEnd

-- An action is a retry or a cancellation of many jobs or tasks.
--
--   selecting ─→ proposed ─→ underway ─→ finished
--                   └───────────┴──────→ stopped
--
-- What it will touch is written down before anyone confirms it. One process at a time drives it,
-- and another goes on if that falls silent.
CREATE TABLE lastcall_actions (
    id          uuid PRIMARY KEY,
    verb        text NOT NULL,
    tasks       boolean NOT NULL,
    subject     text NOT NULL,
    filter      text NOT NULL,
    example     text NOT NULL DEFAULT '',
    phase       text NOT NULL DEFAULT 'selecting',
    created_at  timestamptz NOT NULL DEFAULT now(),
    total       integer NOT NULL DEFAULT 0,
    more        boolean NOT NULL DEFAULT false,
    done        integer NOT NULL DEFAULT 0,
    changed     integer NOT NULL DEFAULT 0,
    locked      integer NOT NULL DEFAULT 0,
    key_taken   integer NOT NULL DEFAULT 0,
    skipped_ids text[] NOT NULL DEFAULT '{}',
    driver      uuid,
    driven_at   timestamptz,
    -- The last of lastcall_selected that has been handled.
    pass        integer NOT NULL DEFAULT 1,
    rank        bigint NOT NULL DEFAULT -9223372036854775807,
    job         uuid NOT NULL DEFAULT '00000000-0000-0000-0000-000000000000'
) WITH (fillfactor = 50);

-- Each row is a job as it stood when it was selected, or a batch of tasks.
CREATE TABLE lastcall_selected (
    rank   bigint NOT NULL,
    claim  bigint,
    pass   integer NOT NULL, -- a job that is locked is put off to the next
    action uuid NOT NULL,
    job    uuid NOT NULL,
    status text COLLATE "C",
    tasks  json,
    PRIMARY KEY (action, pass, rank, job)
);

-- lastcall_rank keeps an action from starting a job that it has yet to come to. A retry takes children
-- before their parents, and each order from its front. A cancellation goes the other way.
CREATE FUNCTION lastcall_rank(verb text, parent uuid, ordinal bigint) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
    SELECT (((parent IS NULL)::integer::bigint << 62) + ordinal) * CASE verb WHEN 'retry' THEN 1 ELSE -1 END
$$;

-- lastcall_try_retry returns the jobs that it has retried. It returns NULL, and retries none, if two
-- of them want one unique key, or an open transaction may give such a key to another.
-- +goose StatementBegin
CREATE FUNCTION lastcall_try_retry(ids uuid[]) RETURNS uuid[] LANGUAGE plpgsql SET lock_timeout = '2ms' AS $$
BEGIN
    RETURN ARRAY(SELECT id FROM lastcall_retry(ids));
EXCEPTION WHEN unique_violation OR lock_not_available THEN
    RETURN NULL;
END $$;
-- +goose StatementEnd

-- lastcall_act carries out an action for its next jobs, and notes how far it has come in the same commit.
-- It passes over a job whose status has changed, or that has been claimed, since it was selected. It
-- waits for no job's lock, and gives up on one that is locked in each of three passes.
-- +goose StatementBegin
CREATE FUNCTION lastcall_act(of_action uuid, me uuid, most integer) RETURNS void LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off
AS $$
DECLARE
    a lastcall_actions;
    batch lastcall_selected[];
    ready uuid[];
    acted uuid[];
    busy uuid[] := '{}';
    one uuid;
    retried uuid[];
    left_out record;
BEGIN
    SELECT * INTO a FROM lastcall_actions WHERE id = of_action AND phase = 'underway' AND driver = me FOR UPDATE;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    batch := ARRAY(
        SELECT s FROM lastcall_selected s WHERE s.action = a.id AND s.pass = a.pass AND (s.rank, s.job) > (a.rank, a.job)
        ORDER BY s.rank, s.job LIMIT most);
    ready := ARRAY(
        SELECT held.id FROM unnest(batch) s, LATERAL (
            SELECT j.id FROM lastcall_jobs j WHERE j.id BETWEEN s.job AND s.job AND j.status = s.status AND j.delivery = s.claim
            ORDER BY j.id FOR NO KEY UPDATE SKIP LOCKED) held);

    IF a.verb = 'cancel' THEN
        acted := ARRAY(SELECT id FROM lastcall_cancel(ready));
    ELSE
        acted := lastcall_try_retry(ready);
    END IF;
    IF acted IS NULL THEN
        acted := '{}';
        FOREACH one IN ARRAY ready LOOP
            retried := lastcall_try_retry(ARRAY[one]);
            acted := acted || retried;
            IF retried IS NULL THEN
                busy := busy || one;
            END IF;
        END LOOP;
    END IF;
    a.done := a.done + cardinality(acted);

    FOR left_out IN
        SELECT s.*, j.status AS status_now, j.status = s.status AND j.delivery = s.claim AS unchanged
        FROM unnest(batch) s LEFT JOIN LATERAL (
            SELECT * FROM lastcall_jobs j WHERE j.id BETWEEN s.job AND s.job ORDER BY j.id LIMIT 1) j ON true
        WHERE s.job NOT IN (SELECT unnest(acted))
    LOOP
        IF a.verb = 'cancel' AND left_out.status_now = 'cancelled' THEN -- as by its parent
            a.done := a.done + 1;
            CONTINUE;
        ELSIF left_out.unchanged IS NOT TRUE THEN
            a.changed := a.changed + 1;
        ELSIF left_out.job = ANY (ready) AND left_out.job <> ALL (busy) THEN
            a.key_taken := a.key_taken + 1;
        ELSIF a.pass < 3 THEN
            INSERT INTO lastcall_selected (action, pass, rank, job, status, claim)
            VALUES (a.id, a.pass + 1, left_out.rank, left_out.job, left_out.status, left_out.claim);
            CONTINUE;
        ELSE
            a.locked := a.locked + 1;
        END IF;
        a.skipped_ids := (a.skipped_ids || left_out.job::text)[:20];
    END LOOP;

    IF cardinality(batch) = most THEN
        a.rank := (batch[most]).rank;
        a.job := (batch[most]).job;
    ELSIF EXISTS (SELECT FROM lastcall_selected s WHERE s.action = a.id AND s.pass = a.pass + 1) THEN
        a.pass := a.pass + 1;
        a.rank := -9223372036854775807;
    ELSE
        a.phase := 'finished';
    END IF;
    UPDATE lastcall_actions SET (phase, pass, rank, job, done, changed, locked, key_taken, skipped_ids, driven_at)
        = (a.phase, a.pass, a.rank, a.job, a.done, a.changed, a.locked, a.key_taken, a.skipped_ids, now())
    WHERE id = a.id;
END $$;
-- +goose StatementEnd
