-- Children, and the parents that wait for them.
--
-- A gather is the children that one job has submitted under one name. While some are
-- unfinished their parent is parked: it is pending, at a time that never comes.
--
--   a child ends or is retried ─┐
--                               ├─→ lastcall_changes ─→ tally ─→ lastcall_gathers ─→ wake
--   a parent parks ─────────────┘
--   a parent is cancelled ────────→ lastcall_cancellations ─→ its children are cancelled
--
-- Whoever changes a job only adds rows to those two tables. It reads no count and locks no
-- other job, so it waits for nobody, at any isolation level. Workers take the rows in batches,
-- and pass over a job that is locked. Of the last child's end and the parking, the one that
-- is tallied later sees the other, so no wake-up is lost.
--
-- The functions' settings are explained in 00002_claim.sql.

-- +goose Up
ALTER TABLE lastcall_jobs
    ADD COLUMN parent uuid,
    ADD COLUMN parent_gather text COLLATE "C", -- the gather that it is in
    ADD COLUMN last_gather text COLLATE "C",   -- the gather of its own that it last waited for
    ADD COLUMN retried_at timestamptz;         -- children that had ended by then are retried too

CREATE TABLE lastcall_gathers (
    parent   uuid NOT NULL,
    name     text COLLATE "C" NOT NULL,
    children uuid[] NOT NULL,  -- in place of an index, which every job's insert would have to consider
    in_order boolean NOT NULL, -- one that fails holds the rest, so their parent waits no longer
    total    integer NOT NULL,
    ended    integer NOT NULL DEFAULT 0,
    failed   integer NOT NULL DEFAULT 0,
    PRIMARY KEY (parent, name)
) WITH (fillfactor = 50);

-- A change is to be added to a gather's counts. One of zeros only asks for a look at the parent.
CREATE TABLE lastcall_changes (
    parent uuid NOT NULL,
    gather text COLLATE "C" NOT NULL,
    ended  integer NOT NULL DEFAULT 0,
    failed integer NOT NULL DEFAULT 0
);

-- A cancellation is up to 1,000 children that are yet to follow their parent.
CREATE TABLE lastcall_cancellations (
    parent   uuid NOT NULL,
    children uuid[] NOT NULL
);

-- lastcall_never is the run_at of a parked job. No submission may have so late a time.
CREATE FUNCTION lastcall_never() RETURNS timestamptz LANGUAGE sql IMMUTABLE
    AS $$ SELECT timestamptz '9999-01-01 00:00:00+00' $$;

-- lastcall_note_change runs in the statement that ends, retries, parks or deletes a child or
-- a parent, whoever sent it. A child that is deleted has ended.
-- +goose StatementBegin
CREATE FUNCTION lastcall_note_change() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    ended integer := (TG_OP = 'DELETE' OR NEW.finished_at IS NOT NULL)::integer - (OLD.finished_at IS NOT NULL)::integer;
    failed integer := (NEW.status IS NOT DISTINCT FROM 'failed')::integer - (OLD.status = 'failed')::integer;
BEGIN
    IF OLD.parent IS NOT NULL AND (ended <> 0 OR failed <> 0) THEN
        INSERT INTO lastcall_changes VALUES (OLD.parent, OLD.parent_gather, ended, failed);
    END IF;
    IF OLD.last_gather IS NULL THEN
        RETURN NULL;
    END IF;

    IF TG_OP = 'DELETE' THEN
        PERFORM lastcall_drop_gathers(OLD.id);
    ELSIF NEW.status = 'pending' AND NEW.run_at = lastcall_never() THEN
        INSERT INTO lastcall_changes VALUES (NEW.id, NEW.last_gather);
    ELSIF NEW.status = 'cancelled' AND OLD.status <> 'cancelled' THEN
        PERFORM lastcall_note_cancellation(NEW.id);
    END IF;
    RETURN NULL;
END $$;
-- +goose StatementEnd
CREATE TRIGGER lastcall_note_change AFTER UPDATE OF finished_at ON lastcall_jobs FOR EACH ROW
    WHEN (NEW.parent IS NOT NULL OR NEW.last_gather IS NOT NULL) EXECUTE FUNCTION lastcall_note_change();
CREATE TRIGGER lastcall_note_change_on_delete AFTER DELETE ON lastcall_jobs FOR EACH ROW
    WHEN (OLD.parent IS NOT NULL AND OLD.status <> 'completed' OR OLD.last_gather IS NOT NULL)
    EXECUTE FUNCTION lastcall_note_change();

-- +goose StatementBegin
CREATE FUNCTION lastcall_note_cancellation(job uuid) RETURNS void LANGUAGE plpgsql
SET jit = off SET enable_seqscan = off AS $$
BEGIN
    INSERT INTO lastcall_cancellations
    SELECT job, array_agg(child.id) FROM lastcall_gathers g, unnest(g.children) WITH ORDINALITY AS child(id, number)
    WHERE g.parent = job GROUP BY g.name, (child.number - 1) / 1000;
END $$;
-- +goose StatementEnd

-- lastcall_drop_gathers takes the tally's lock first, as the two would lock gathers in different orders.
-- +goose StatementBegin
CREATE FUNCTION lastcall_drop_gathers(job uuid) RETURNS void LANGUAGE plpgsql SET jit = off SET enable_seqscan = off AS $$
BEGIN
    PERFORM pg_advisory_xact_lock('lastcall_gathers'::regclass::integer, 0);
    DELETE FROM lastcall_gathers WHERE parent = job;
END $$;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE FUNCTION lastcall_drop_all_gathers() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    TRUNCATE lastcall_gathers;
    RETURN NULL;
END $$;
-- +goose StatementEnd
CREATE TRIGGER lastcall_drop_all_gathers AFTER TRUNCATE ON lastcall_jobs EXECUTE FUNCTION lastcall_drop_all_gathers();

-- lastcall_wake_parent makes a job due if it is parked for this gather, and returns whether it did.
-- If the job is locked, that is left to a later tally.
-- +goose StatementBegin
CREATE FUNCTION lastcall_wake_parent(job uuid, gather text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    woken record;
BEGIN
    PERFORM FROM lastcall_jobs WHERE id = job AND status = 'pending' AND run_at = lastcall_never() AND last_gather = gather;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    UPDATE lastcall_jobs SET run_at = now()
    WHERE id = (SELECT id FROM lastcall_jobs WHERE id = job FOR NO KEY UPDATE SKIP LOCKED)
        AND status = 'pending' AND run_at = lastcall_never()
    RETURNING queue, type, keyed INTO woken;
    IF NOT FOUND THEN
        INSERT INTO lastcall_changes VALUES (job, gather);
        RETURN false;
    END IF;
    PERFORM lastcall_announce(woken.queue, woken.type, woken.keyed, now());
    RETURN true;
END $$;
-- +goose StatementEnd

-- lastcall_tally adds all changes to their gathers, and wakes the parents that have nothing more
-- to wait for. It counts both. One call runs at a time, and any other is told that it is busy.
-- +goose StatementBegin
CREATE FUNCTION lastcall_tally(OUT busy boolean, OUT changes bigint, OUT woken integer) LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off
AS $$
DECLARE
    sums record;
    is_over boolean;
BEGIN
    busy := NOT pg_try_advisory_xact_lock('lastcall_gathers'::regclass::integer, 0);
    changes := 0;
    woken := 0;
    IF busy THEN
        RETURN;
    END IF;
    FOR sums IN
        WITH taken AS (DELETE FROM lastcall_changes RETURNING *)
        SELECT parent, gather, sum(ended) AS ended, sum(failed) AS failed, count(*) AS changes
        FROM taken GROUP BY parent, gather
    LOOP
        changes := changes + sums.changes;
        UPDATE lastcall_gathers SET ended = ended + sums.ended, failed = failed + sums.failed
        WHERE parent = sums.parent AND name = sums.gather
        RETURNING ended >= total OR in_order AND failed > 0 INTO is_over;
        IF is_over THEN
            woken := woken + lastcall_wake_parent(sums.parent, sums.gather)::integer;
        END IF;
    END LOOP;
END $$;
-- +goose StatementEnd

-- lastcall_cancel cancels those of the jobs that have not completed. The caller has locked them.
-- A run goes on until its worker hears of this, or has been without Postgres for long enough.
-- +goose StatementBegin
CREATE FUNCTION lastcall_cancel(ids uuid[]) RETURNS SETOF lastcall_jobs LANGUAGE plpgsql
SET jit = off SET enable_seqscan = off AS $$
BEGIN
    RETURN QUERY
    UPDATE lastcall_jobs SET status = 'cancelled', queued_at = NULL,
        unique_key = NULL, former_unique_key = coalesce(unique_key, former_unique_key),
        finished_at = coalesce(finished_at, statement_timestamp()),
        run_ends_by = CASE status WHEN 'running' THEN statement_timestamp() + interval '20 seconds' ELSE run_ends_by END
    WHERE id = ANY (ids) AND status <> 'completed'
    RETURNING *;
END $$;
-- +goose StatementEnd

-- lastcall_cancel_children carries out cancellations for about 1,000 children, and returns whether
-- it came any further. A child that is locked is left to a later call. The parent stays locked until
-- the commit, so its retry comes either after this, or before and spares the children.
-- +goose StatementBegin
CREATE FUNCTION lastcall_cancel_children() RETURNS boolean LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off
AS $$
DECLARE
    batch record;
    parent_status text;
    remaining uuid[];
    done integer := 0;
BEGIN
    FOR batch IN SELECT ctid AS place, * FROM lastcall_cancellations FOR UPDATE SKIP LOCKED LOOP
        SELECT status INTO parent_status FROM lastcall_jobs WHERE id = batch.parent FOR SHARE SKIP LOCKED;
        IF NOT FOUND THEN -- it is locked, or has been pruned
            CONTINUE WHEN EXISTS (SELECT FROM lastcall_jobs WHERE id = batch.parent);
        END IF;

        remaining := '{}';
        IF coalesce(parent_status, 'cancelled') = 'cancelled' THEN
            PERFORM FROM lastcall_cancel(ARRAY(
                SELECT id FROM lastcall_jobs WHERE id = ANY (batch.children) AND status NOT IN ('completed', 'cancelled')
                FOR NO KEY UPDATE SKIP LOCKED));
            remaining := ARRAY(
                SELECT id FROM lastcall_jobs WHERE id = ANY (batch.children) AND status NOT IN ('completed', 'cancelled'));
        END IF;
        IF remaining = '{}' THEN
            DELETE FROM lastcall_cancellations WHERE ctid = batch.place;
        ELSE
            UPDATE lastcall_cancellations SET children = remaining WHERE ctid = batch.place;
        END IF;
        done := done + cardinality(batch.children) - cardinality(remaining);
        EXIT WHEN done >= 1000;
    END LOOP;
    RETURN done > 0;
END $$;
-- +goose StatementEnd

-- lastcall_needs_tally reports whether there is a change or a cancellation.
-- +goose StatementBegin
CREATE FUNCTION lastcall_needs_tally() RETURNS boolean LANGUAGE plpgsql STABLE SET jit = off AS $$
BEGIN
    RETURN EXISTS (SELECT FROM lastcall_changes) OR EXISTS (SELECT FROM lastcall_cancellations);
END $$;
-- +goose StatementEnd

-- lastcall_awaited says what a pending job waits for, if it is parked.
-- +goose StatementBegin
CREATE FUNCTION lastcall_awaited(job uuid, gather text, run_at timestamptz) RETURNS text LANGUAGE plpgsql STABLE
SET jit = off SET enable_seqscan = off AS $$
BEGIN
    RETURN (
        SELECT format('%s of its %s children in %s', total - ended, total, to_json(name))
            || CASE WHEN failed > 0 THEN format('; %s failed', failed) ELSE '' END
        FROM lastcall_gathers WHERE parent = job AND name = gather AND run_at = lastcall_never());
END $$;
-- +goose StatementEnd

-- lastcall_gathered returns how many children of a gather have ended, and how many there are.
-- It is NULL if their parent has progress of its own, and is not parked.
-- +goose StatementBegin
CREATE FUNCTION lastcall_gathered(of_job uuid, gather text, run_at timestamptz) RETURNS bigint[] LANGUAGE plpgsql STABLE
SET jit = off SET enable_seqscan = off AS $$
BEGIN
    RETURN (
        SELECT ARRAY[ended, total] FROM lastcall_gathers WHERE parent = of_job AND name = gather
            AND (run_at = lastcall_never() OR NOT EXISTS (SELECT FROM lastcall_progress WHERE job = of_job)));
END $$;
-- +goose StatementEnd
