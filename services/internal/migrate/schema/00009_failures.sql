-- What is kept of a job's runs, and the hook for its final failure. A job that completes
-- at once touches none of this: a run that goes on or has completed is in the job's own row.

-- +goose Up
SET LOCAL statement_timeout = 0;

-- An attempt is a run that ended without completing its job.
CREATE TABLE lastcall_attempts (
    job        uuid NOT NULL,
    claim      bigint NOT NULL,
    number     integer NOT NULL,
    instance   text NOT NULL, -- host:pid
    started_at timestamptz,
    ended_at   timestamptz,
    outcome    text NOT NULL,
    error      text NOT NULL,
    stack      text NOT NULL,
    PRIMARY KEY (job, claim)
);

-- A claimant is a worker, remembered for as long as a job's row may name it.
CREATE TABLE lastcall_claimants (
    id      text PRIMARY KEY,
    name    text NOT NULL,
    hooks   text[] NOT NULL, -- the types that it has a hook for
    seen_at timestamptz NOT NULL
);

-- The types that have a hook. It is kept here since any worker may fail a job of any type.
CREATE TABLE lastcall_hooks (
    type      text COLLATE "C" PRIMARY KEY,
    hook_type text NOT NULL -- of the jobs that run the hook
);

-- Schema 1 kept a job's last error, and the times of that run only if it was the last.
INSERT INTO lastcall_attempts
SELECT id, delivery, attempts, '', started_at, finished_at, 'failed', last_error, '' FROM lastcall_jobs
WHERE status = 'failed'
UNION ALL
SELECT id, 0, 0, '', NULL, NULL, 'failed', last_error, '' FROM lastcall_jobs
WHERE status <> 'failed' AND last_error <> '';

ALTER TABLE lastcall_jobs ADD COLUMN hook uuid; -- the job that runs its hook; a retry clears it

-- A pause is a run that ended through no fault.
CREATE FUNCTION lastcall_is_pause(outcome text) RETURNS boolean LANGUAGE sql IMMUTABLE
    AS $$ SELECT outcome IN ('snoozed', 'parked', 'yielded', 'handed_back') $$;

-- lastcall_keep_attempt stores a run once. A job keeps 20 pauses and 50 other runs: of
-- each kind the first, and the latest. The caller has locked the job's row.
-- +goose StatementBegin
CREATE FUNCTION lastcall_keep_attempt(
    of_job uuid, its_claim bigint, its_number integer, worker text, started timestamptz, ended timestamptz,
    its_outcome text, its_error text, its_stack text
) RETURNS void LANGUAGE plpgsql SET jit = off SET enable_seqscan = off AS $$
DECLARE
    most integer := CASE WHEN lastcall_is_pause(its_outcome) THEN 20 ELSE 50 END;
    claims bigint[];
BEGIN
    INSERT INTO lastcall_attempts
    VALUES (of_job, its_claim, its_number, coalesce((SELECT name FROM lastcall_claimants WHERE id = worker), ''),
        started, ended, its_outcome, coalesce(its_error, ''), coalesce(its_stack, ''))
    ON CONFLICT DO NOTHING;
    IF FOUND AND its_claim >= most THEN
        claims := ARRAY(
            SELECT claim FROM lastcall_attempts
            WHERE job = of_job AND lastcall_is_pause(outcome) = lastcall_is_pause(its_outcome) ORDER BY claim);
        DELETE FROM lastcall_attempts WHERE job = of_job AND claim = ANY (claims[2 : cardinality(claims) - most + 1]);
    END IF;
END $$;
-- +goose StatementEnd

-- These triggers stand in for a foreign key, which would cost every job's update and deletion.
-- +goose StatementBegin
CREATE FUNCTION lastcall_drop_attempts() RETURNS trigger LANGUAGE plpgsql SET jit = off SET enable_seqscan = off AS $$
BEGIN
    IF TG_OP = 'TRUNCATE' THEN
        TRUNCATE lastcall_attempts;
    ELSE
        DELETE FROM lastcall_attempts WHERE job = OLD.id;
    END IF;
    RETURN NULL;
END $$;
-- +goose StatementEnd
CREATE TRIGGER lastcall_drop_attempts AFTER DELETE ON lastcall_jobs FOR EACH ROW
    WHEN (OLD.delivery > 1 OR OLD.status <> 'completed') EXECUTE FUNCTION lastcall_drop_attempts();
CREATE TRIGGER lastcall_drop_all_attempts AFTER TRUNCATE ON lastcall_jobs EXECUTE FUNCTION lastcall_drop_attempts();

-- lastcall_new_id returns a UUID of version 7.
-- +goose StatementBegin
CREATE FUNCTION lastcall_new_id() RETURNS uuid LANGUAGE sql AS $$
    SELECT (lpad(to_hex((extract(epoch FROM clock_timestamp()) * 1000)::bigint), 12, '0')
        || '7' || substr(gen_random_uuid()::text, 16))::uuid
$$;
-- +goose StatementEnd

-- lastcall_follow_setback runs in the statement that fails, cancels or retries a job,
-- whoever sent it. So each final failure has exactly one job for its hook. That job has
-- no keys, and its own type has no hook.
-- +goose StatementBegin
CREATE FUNCTION lastcall_follow_setback() RETURNS trigger LANGUAGE plpgsql SET jit = off SET enable_seqscan = off AS $$
DECLARE
    new_hook uuid;
    new_type text;
BEGIN
    IF NEW.setback = 'cancelled' THEN
        IF NEW.run_ends_by IS NOT NULL THEN
            PERFORM lastcall_keep_attempt(NEW.id, NEW.delivery, NEW.attempts, NEW.worker, NEW.started_at,
                NEW.finished_at, 'cancelled', '', '');
        END IF;
        RETURN NULL;
    END IF;

    IF NEW.setback = 'failed' THEN
        -- The run is stored already, unless its worker is of schema 1.
        PERFORM lastcall_keep_attempt(NEW.id, NEW.delivery, NEW.attempts, NEW.worker, NEW.started_at,
            NEW.finished_at, 'failed', NEW.last_error, '');
        INSERT INTO lastcall_jobs (id, type, queue, payload, headers, max_attempts, timeout_ms, run_at)
        SELECT lastcall_new_id(), h.hook_type, NEW.queue, json_build_object('job', NEW.id), NEW.headers, 25, 1800000, now()
        FROM lastcall_hooks h WHERE h.type = NEW.type
        RETURNING id, type INTO new_hook, new_type;
        IF FOUND THEN
            PERFORM lastcall_announce(NEW.queue, new_type, false, now());
        END IF;
    END IF;
    IF new_hook IS DISTINCT FROM NEW.hook THEN
        UPDATE lastcall_jobs SET hook = new_hook WHERE id = NEW.id;
    END IF;
    RETURN NULL;
END $$;
-- +goose StatementEnd
CREATE TRIGGER lastcall_follow_setback AFTER UPDATE OF setback ON lastcall_jobs FOR EACH ROW
    WHEN (NEW.setback IS DISTINCT FROM OLD.setback) EXECUTE FUNCTION lastcall_follow_setback();

-- lastcall_introduce tells a worker's name, and which of its types have a hook. A hook is
-- forgotten once a worker has its type without it, and no live worker has it.
-- +goose StatementBegin
CREATE FUNCTION lastcall_introduce(
    me text, my_name text, hooked text[], hook_suffix text, unhooked text[], dead_after interval
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock('lastcall_hooks'::regclass::integer, 0);
    INSERT INTO lastcall_claimants VALUES (me, my_name, coalesce(hooked, '{}'), now())
    ON CONFLICT (id) DO UPDATE SET seen_at = now();
    INSERT INTO lastcall_hooks SELECT type, type || hook_suffix FROM unnest(hooked) AS type ON CONFLICT DO NOTHING;
    DELETE FROM lastcall_hooks h WHERE h.type = ANY (unhooked) AND NOT EXISTS (
        SELECT FROM lastcall_workers w JOIN lastcall_claimants c USING (id)
        WHERE h.type = ANY (c.hooks) AND NOT w.died AND w.seen_at > now() - dead_after);
END $$;
-- +goose StatementEnd
