-- Storing how runs have ended. These run under the settings of lastcall_trade.

-- +goose Up

-- lastcall_keep_unique gives its unique key back to a job whose claim did not start it.
-- It returns false if a newer job has the key, or an open transaction may give it to one.
-- +goose StatementBegin
CREATE FUNCTION lastcall_keep_unique(job uuid, claim bigint) RETURNS boolean LANGUAGE plpgsql SET lock_timeout = '2ms' AS $$
BEGIN
    UPDATE lastcall_jobs SET unique_key = former_unique_key
    WHERE id = job AND delivery = claim AND status = 'running' AND former_unique_key IS NOT NULL;
    RETURN true;
EXCEPTION WHEN unique_violation OR lock_not_available THEN
    RETURN false;
END $$;
-- +goose StatementEnd

-- lastcall_record stores a worker's outcomes, each only if the job is still that
-- claim's. It passes over a row that is locked. It returns whether all were stored.
--
-- Each error is empty, or the text of an array: the job's last error, and the
-- outcome, error and stack of its attempt.
-- +goose StatementBegin
CREATE FUNCTION lastcall_record(
    me text, ids uuid[], claims bigint[], verdicts text[], delays_ms bigint[], errors text[], results text[],
    checkpoints text[]
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    stored integer;
    n integer;
BEGIN
    FOREACH n IN ARRAY array_positions(verdicts, 'unstarted') LOOP
        IF NOT lastcall_keep_unique(ids[n], claims[n]) THEN
            verdicts[n] := 'interrupted'; -- the claim then counts as its first run
        END IF;
    END LOOP;

    WITH recorded AS (
        UPDATE lastcall_jobs j SET
            status = CASE WHEN o.verdict IN ('completed', 'failed', 'cancelled') THEN o.verdict ELSE 'pending' END,
            finished_at = CASE WHEN o.verdict IN ('completed', 'failed', 'cancelled') THEN now() END,
            attempts = j.attempts - (o.verdict IN ('snoozed', 'parked', 'yielded', 'interrupted', 'unstarted'))::integer,
            crashes = CASE WHEN o.verdict = 'unstarted' THEN j.crashes ELSE 0 END,
            started_at = CASE WHEN o.verdict <> 'unstarted' OR j.attempts > 1 THEN j.started_at END,
            run_at = CASE WHEN o.verdict IN ('retry', 'snoozed', 'yielded') THEN now() + o.delay_ms * interval '1 ms'
                WHEN o.verdict = 'parked' THEN lastcall_never() ELSE j.run_at END,
            last_error = coalesce(nullif(o.failure[1], ''), j.last_error),
            result = CASE WHEN o.verdict = 'unstarted' THEN j.result ELSE nullif(o.result, '')::json END,
            checkpoint = CASE WHEN o.verdict <> 'completed' THEN coalesce(nullif(o.checkpoint, '')::json, j.checkpoint) END
        FROM (
            SELECT held.*, o.*, nullif(o.error, '')::text[] AS failure
            FROM unnest(ids, claims, verdicts, delays_ms, errors, results, checkpoints)
                AS o(id, claim, verdict, delay_ms, error, result, checkpoint),
            LATERAL (
                SELECT h.ctid AS place, h.attempts AS number FROM lastcall_jobs h
                WHERE h.id BETWEEN o.id AND o.id AND h.delivery = o.claim AND h.status = 'running' AND h.worker = me
                ORDER BY h.id FOR NO KEY UPDATE SKIP LOCKED) held
        ) o
        WHERE j.ctid = o.place
        RETURNING CASE WHEN o.verdict NOT IN ('completed', 'unstarted') THEN
            lastcall_keep_attempt(j.id, o.claim, o.number, me, j.started_at, now(),
                CASE WHEN o.verdict IN ('retry', 'failed') THEN coalesce(o.failure[2], 'failed')
                    WHEN o.verdict = 'interrupted' THEN 'handed_back' ELSE o.verdict END,
                o.failure[3], o.failure[4])
        END
    )
    SELECT count(*) INTO stored FROM recorded;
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
