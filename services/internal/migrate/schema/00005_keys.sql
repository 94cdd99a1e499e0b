-- Who runs next, among the jobs that have a tenant, a limit, a rate or an order.
--
-- Each of the last three is a key with a maximum. A job starts only if all its keys
-- have room, and then uses one place of each: that of a limit or an order until its
-- run ends, and that of a rate for the rate's span.
--
-- A line is the jobs that stand or fall together: those of one order, or else those
-- with the same queue, type, tenant and keys. Only a line's front is ever read. Each
-- line with a pending job has a row in one of two tables, which says where that is:
--
--   submit, retry, cancel ─→ lastcall_turns ─→ admit ─→ lastcall_holds ─→ release
--                                  ↑             ↓                           │
--                                  └─ wake ─ lastcall_waits ←── a key has room
--
-- Anyone may add a turn, and takes no lock for it. All else is written under one lock,
-- by one worker's call at a time, so the counts are exact and no wake-up is lost.
--
-- The functions are in the files named keys_*. Their settings are explained in
-- 00002_claim.sql, and those that have none run under their caller's.

-- +goose Up

-- Only the rows of the current generation are read, which a function is given as gen.
-- It changes when an old snapshot keeps too many dead rows: see lastcall_renew.
CREATE TABLE lastcall_generation (
    number      integer NOT NULL,
    checked_at  timestamptz NOT NULL, -- when lastcall_renew last looked for an old snapshot
    next_xid    xid,                  -- the next transaction at that time
    pinned_jobs bigint NOT NULL       -- how many have run in this generation under one
);
INSERT INTO lastcall_generation VALUES (0, '-infinity', NULL, 0);

-- +goose StatementBegin
CREATE FUNCTION lastcall_generation() RETURNS integer LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT number FROM lastcall_generation);
END $$;
-- +goose StatementEnd

-- A turn says that a line may have a job that can start, from this job on. A line may
-- have many. One with no queue and type is looked at by any worker.
CREATE TABLE lastcall_turns (
    line       uuid NOT NULL,
    job        uuid NOT NULL,
    run_at     timestamptz NOT NULL,
    queue      text COLLATE "C" NOT NULL,
    type       text COLLATE "C" NOT NULL,
    tenant     text COLLATE "C" NOT NULL,
    maximum    integer,          -- the least among the line's keys, which bounds how much of it is read
    woken_by   text COLLATE "C", -- a key whose room is to be offered to the next line, if this leaves any
    generation integer NOT NULL DEFAULT lastcall_generation(),
    slots      integer NOT NULL DEFAULT 1 -- how many its line is expected to fill
);
-- The dead rows are at each tenant's old end. So lanes and tenants are found by reading this backwards.
CREATE INDEX lastcall_turns_next ON lastcall_turns (generation, queue, type, tenant DESC, run_at);

-- A wait is a turn that has been set aside. It waits for room in a key; for a 'time';
-- for a 'failed' job to be retried or cancelled; or for a 'lock' on its job's row.
CREATE TABLE lastcall_waits (
    line       uuid NOT NULL,
    job        uuid NOT NULL,
    run_at     timestamptz NOT NULL,
    queue      text COLLATE "C" NOT NULL,
    type       text COLLATE "C" NOT NULL,
    tenant     text COLLATE "C" NOT NULL,
    key        text COLLATE "C" NOT NULL,
    maximum    integer,
    until      timestamptz,
    generation integer NOT NULL,
    PRIMARY KEY (line, generation, key)
);
CREATE INDEX lastcall_waits_by_key ON lastcall_waits (generation, key, queue, type, maximum, tenant, run_at)
    WHERE maximum IS NOT NULL;
CREATE INDEX lastcall_waits_by_time ON lastcall_waits (generation, until) WHERE until IS NOT NULL;

-- The keys that are in use: 'limit:K', 'order:K' and 'rate:SPAN:K'.
CREATE TABLE lastcall_keys (
    key         text COLLATE "C" NOT NULL,
    used        integer NOT NULL CHECK (used >= 0),
    last_tenant text COLLATE "C" NOT NULL DEFAULT '', -- the next wake begins after it
    generation  integer NOT NULL,
    PRIMARY KEY (key, generation) -- only the first column is sure to be searched for an array
) WITH (fillfactor = 50);

-- A hold is one run, and the keys that it uses. It outlasts a cancellation, as the run does.
CREATE TABLE lastcall_holds (
    job    uuid NOT NULL,
    claim  bigint NOT NULL,
    since  timestamptz NOT NULL,
    worker text NOT NULL,
    keys   text[] NOT NULL,
    PRIMARY KEY (job, claim)
);

-- A start uses a rate's place once the hold has given it up.
CREATE TABLE lastcall_starts (
    until      timestamptz NOT NULL,
    key        text COLLATE "C" NOT NULL,
    generation integer NOT NULL
);
CREATE INDEX lastcall_starts_by_time ON lastcall_starts (generation, until);

CREATE TYPE lastcall_lane_name AS (queue text, type text);

CREATE FUNCTION lastcall_mentions(names text[], name text) RETURNS integer LANGUAGE sql IMMUTABLE
    AS $$ SELECT cardinality(array_positions(names, name)) $$;

-- lastcall_give_turn is for a job that is pending again, has a new time, or has left its
-- line other than by a run. In an order, the job that is next may be in any queue.
-- +goose StatementBegin
CREATE FUNCTION lastcall_give_turn() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    turn lastcall_turns := (OLD.line, OLD.id, coalesce(NEW.run_at, OLD.run_at), '', '', '', OLD.maximums[1],
        NULL, lastcall_generation(), 1);
BEGIN
    IF OLD.ordinal = 0 AND NEW.status = 'pending' THEN
        turn.queue := OLD.queue;
        turn.type := OLD.type;
        turn.tenant := coalesce(OLD.tenant, '');
    END IF;
    INSERT INTO lastcall_turns SELECT turn.*;
    PERFORM lastcall_announce(turn.queue, turn.type, true, now());
    RETURN NULL;
END $$;
-- +goose StatementEnd
CREATE TRIGGER lastcall_give_turn AFTER UPDATE OF status, run_at ON lastcall_jobs FOR EACH ROW
    WHEN (NEW.keyed AND NEW.status = ANY ('{pending,cancelled}')) EXECUTE FUNCTION lastcall_give_turn();
CREATE TRIGGER lastcall_give_turn_on_delete AFTER DELETE ON lastcall_jobs FOR EACH ROW
    WHEN (OLD.keyed AND (OLD.status = 'pending' OR OLD.status = 'failed' AND OLD.ordinal > 0))
    EXECUTE FUNCTION lastcall_give_turn();

-- lastcall_lock_keys takes the one lock, until the commit, and returns the generation.
-- If the client freezes in a transaction, Postgres ends that.
-- +goose StatementBegin
CREATE FUNCTION lastcall_lock_keys() RETURNS integer LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock('lastcall_keys'::regclass::integer, 0),
        set_config('idle_in_transaction_session_timeout', '3s', true);
    RETURN lastcall_generation();
END $$;
-- +goose StatementEnd
