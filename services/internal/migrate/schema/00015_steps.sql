-- What a job keeps between its runs: the steps that it has done, and its progress.
-- Neither is written to the job's own row. That would move the row from where the claim
-- left it, and break a handler's serializable transaction.

-- +goose Up

-- A step has a result, and a sleep a time to wake.
CREATE TABLE lastcall_steps (
    job     uuid NOT NULL,
    name    text COLLATE "C" NOT NULL,
    result  json,
    wake_at timestamptz,
    claim   bigint, -- of the run that stored it
    PRIMARY KEY (job, name)
);

CREATE TABLE lastcall_progress (
    job   uuid PRIMARY KEY,
    done  bigint NOT NULL,
    total bigint NOT NULL
) WITH (fillfactor = 50);

-- These triggers stand in for foreign keys. They run once for a statement, however many jobs it deletes.
-- +goose StatementBegin
CREATE FUNCTION lastcall_drop_steps() RETURNS trigger LANGUAGE plpgsql SET jit = off SET enable_seqscan = off AS $$
DECLARE
    ids uuid[];
BEGIN
    IF TG_OP = 'TRUNCATE' THEN
        TRUNCATE lastcall_steps, lastcall_progress;
        RETURN NULL;
    END IF;
    ids := ARRAY(SELECT id FROM gone);
    DELETE FROM lastcall_steps WHERE job = ANY (ids);
    DELETE FROM lastcall_progress WHERE job = ANY (ids);
    RETURN NULL;
END $$;
-- +goose StatementEnd
CREATE TRIGGER lastcall_drop_steps AFTER DELETE ON lastcall_jobs REFERENCING OLD TABLE AS gone
    EXECUTE FUNCTION lastcall_drop_steps();
CREATE TRIGGER lastcall_drop_all_steps AFTER TRUNCATE ON lastcall_jobs EXECUTE FUNCTION lastcall_drop_steps();

-- A run may write for as long as its claim is the job's latest, and it has not been
-- cancelled or handed back. It may have completed the job itself.
CREATE FUNCTION lastcall_may_write(claim bigint, delivery bigint, status text) RETURNS boolean LANGUAGE sql IMMUTABLE
    AS $$ SELECT claim = delivery AND status IN ('running', 'completed') $$;

-- lastcall_store_steps stores the steps and sleeps of many runs. It takes no lock on a job,
-- so no transaction holds it up. If two runs race, the first row stands, and both use it.
--
-- Each has a result, or else an empty one and a sleep. It returns those that it did not store.
-- +goose StatementBegin
CREATE FUNCTION lastcall_store_steps(ids uuid[], claims bigint[], names text[], results text[], sleeps_us bigint[])
RETURNS SETOF bigint LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off
AS $$
BEGIN
    RETURN QUERY
    WITH stored AS (
        INSERT INTO lastcall_steps (job, name, result, wake_at, claim)
        SELECT s.id, s.name, nullif(s.result, '')::json,
            CASE WHEN s.result = '' THEN now() + s.sleep_us * interval '1 microsecond' END, s.claim
        FROM unnest(ids, claims, names, results, sleeps_us) AS s(id, claim, name, result, sleep_us)
        WHERE (SELECT lastcall_may_write(s.claim, j.delivery, j.status) FROM lastcall_jobs j WHERE j.id = s.id)
        ON CONFLICT DO NOTHING
        RETURNING job, claim, name
    )
    SELECT s.place FROM unnest(ids, claims, names) WITH ORDINALITY AS s(id, claim, name, place)
    WHERE (s.id, s.claim, s.name COLLATE "C") NOT IN (SELECT * FROM stored);
END $$;
-- +goose StatementEnd

-- lastcall_store_step stores a step in the transaction that has its effects, and returns
-- whether it did. The job's row stays locked until the commit, so the job cannot be cancelled
-- or go to another run before that. A transaction that a dead worker leaves open is ended.
-- +goose StatementBegin
CREATE FUNCTION lastcall_store_step(of_job uuid, its_claim bigint, its_name text, its_result text)
RETURNS boolean LANGUAGE plpgsql SET jit = off SET enable_seqscan = off AS $$
BEGIN
    PERFORM set_config('idle_in_transaction_session_timeout', '20s', true);
    INSERT INTO lastcall_steps (job, name, result, claim)
    SELECT j.id, its_name, its_result::json, its_claim FROM lastcall_jobs j
    WHERE j.id = of_job AND lastcall_may_write(its_claim, j.delivery, j.status) FOR SHARE
    ON CONFLICT DO NOTHING;
    RETURN FOUND;
END $$;
-- +goose StatementEnd
