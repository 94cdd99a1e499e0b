-- Looking after the tables of keyed jobs, and telling what they hold. 00005_keys.sql has the terms.

-- +goose Up

-- lastcall_is_pinned reports whether some snapshot is older than a transaction, and so
-- keeps the rows that have died since. That of a vacuum keeps none.
-- +goose StatementBegin
CREATE FUNCTION lastcall_is_pinned(since xid) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (
        SELECT FROM pg_stat_activity
        WHERE age(backend_xmin) > age(since) AND (datname = current_database() OR datname IS NULL)
            AND pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum)
    ) OR EXISTS (SELECT FROM pg_replication_slots s WHERE age(s.xmin) > age(since))
$$;
-- +goose StatementEnd

-- lastcall_renew is called after every so many jobs. Under an old snapshot each claim would
-- read all the rows that have died since, at the front of the turns and under each busy key.
-- So it then moves the live rows to a new generation, and leaves the dead ones behind. It moves
-- at most four rows for a job, and 250,000 in all. It returns whether a vacuum is of any use.
-- +goose StatementBegin
CREATE FUNCTION lastcall_renew(jobs integer) RETURNS boolean LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off SET enable_bitmapscan = off SET enable_seqscan = off
AS $$
DECLARE
    gen integer := lastcall_lock_keys();
    pinned bigint;
    most integer;
BEGIN
    UPDATE lastcall_generation SET checked_at = now(), next_xid = pg_snapshot_xmax(pg_current_snapshot())::xid,
        pinned_jobs = CASE WHEN lastcall_is_pinned(next_xid) THEN pinned_jobs + jobs ELSE 0 END
    WHERE checked_at NOT BETWEEN now() - interval '250 ms' AND clock_timestamp() -- else any query would count as old
    RETURNING pinned_jobs INTO pinned;
    IF NOT FOUND OR pinned = 0 THEN
        RETURN FOUND;
    END IF;

    most := least(4 * pinned, 250000);
    PERFORM FROM (
        SELECT FROM lastcall_turns WHERE generation = gen
        UNION ALL SELECT FROM lastcall_waits WHERE generation = gen
        UNION ALL SELECT FROM lastcall_keys WHERE generation = gen
        UNION ALL SELECT FROM lastcall_starts WHERE generation = gen) live
    OFFSET most LIMIT 1;
    IF NOT FOUND THEN
        UPDATE lastcall_turns SET generation = gen + 1 WHERE generation = gen;
        UPDATE lastcall_waits SET generation = gen + 1 WHERE generation = gen;
        UPDATE lastcall_keys SET generation = gen + 1 WHERE generation = gen;
        UPDATE lastcall_starts SET generation = gen + 1 WHERE generation = gen;
        UPDATE lastcall_generation SET number = gen + 1, pinned_jobs = 0;
    END IF;
    RETURN false;
END $$;
-- +goose StatementEnd

-- lastcall_adopt_turns brings along the turns that were committed too late for a renewal.
-- +goose StatementBegin
CREATE FUNCTION lastcall_adopt_turns(gen integer) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM lastcall_turns WHERE generation < gen) THEN
        UPDATE lastcall_turns SET generation = gen WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM lastcall_turns WHERE generation < gen FOR UPDATE SKIP LOCKED));
    END IF;
END $$;
-- +goose StatementEnd

-- lastcall_keyed_fronts is lastcall_fronts for the jobs in lines: the lanes that have
-- turns, the alarm as a lane with no name, and the holds.
-- +goose StatementBegin
CREATE FUNCTION lastcall_keyed_fronts()
RETURNS TABLE (queue text, type text, id uuid, run_at timestamptz, status text, claim bigint, worker text,
    started_at timestamptz)
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_hashjoin = off SET enable_mergejoin = off SET enable_sort = off SET enable_incremental_sort = off
AS $$
DECLARE
    gen integer := lastcall_generation();
    none uuid := '00000000-0000-0000-0000-000000000000';
BEGIN
    PERFORM lastcall_adopt_turns(gen);
    RETURN QUERY
    SELECT l.queue, l.type, none, now(), 'pending', 0::bigint, NULL, NULL::timestamptz FROM unnest(lastcall_ready_lanes(gen)) l
    UNION ALL
    SELECT '', '', none, a.urgent, 'pending', 0, NULL, NULL FROM lastcall_alarm(gen) a WHERE a.urgent IS NOT NULL
    UNION ALL
    SELECT '', '', h.job, h.since, 'running', h.claim, h.worker, h.since FROM lastcall_holds h;
END $$;
-- +goose StatementEnd

-- lastcall_sweep_turns passes to any worker the turns of lines whose jobs are all gone.
-- Else they would stay for good in a lane that nobody serves.
-- +goose StatementBegin
CREATE FUNCTION lastcall_sweep_turns() RETURNS void LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_hashjoin = off SET enable_mergejoin = off SET enable_sort = off SET enable_incremental_sort = off
AS $$
DECLARE
    gen integer := lastcall_generation();
BEGIN
    UPDATE lastcall_turns SET queue = '', type = '', tenant = '' WHERE ctid = ANY (ARRAY(
        SELECT unheld.ctid FROM unnest(lastcall_ready_lanes(gen)) l, LATERAL (
            SELECT t.ctid AS place, t.line FROM lastcall_turns t
            WHERE (t.generation, t.queue, t.type) = (gen, l.queue, l.type)
            ORDER BY t.tenant DESC, t.run_at LIMIT 10000) t,
        LATERAL (SELECT u.ctid FROM lastcall_turns u WHERE u.ctid = t.place AND (
            SELECT true FROM lastcall_jobs j WHERE j.line BETWEEN t.line AND t.line AND j.keyed AND j.finished_at IS NULL
            ORDER BY j.line LIMIT 1) IS NULL FOR UPDATE SKIP LOCKED) unheld
        WHERE l.queue <> ''));
END $$;
-- +goose StatementEnd

-- lastcall_is_held reports whether a line's due jobs wait for something other than a slot.
-- While any turn is yet to be sorted, that may have changed.
-- +goose StatementBegin
CREATE FUNCTION lastcall_is_held(gen integer, of_line uuid, in_order boolean) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT true FROM lastcall_waits w
        WHERE w.line BETWEEN of_line AND of_line AND w.generation = gen
            AND w.key <> 'lock' AND (w.key <> 'time' OR in_order AND w.until > now())
        ORDER BY w.line LIMIT 1) IS NOT NULL
    AND NOT lastcall_has_open_turn(gen);
END $$;
-- +goose StatementEnd

-- lastcall_holdup says what keeps a pending job from starting, other than its time or a slot.
-- +goose StatementBegin
CREATE FUNCTION lastcall_holdup(job uuid, of_line uuid, its_ordinal bigint, its_keys text[], its_maximums integer[])
RETURNS text LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_sort = off
AS $$
DECLARE
    first record;
    full_key record;
BEGIN
    IF its_ordinal > 0 THEN
        SELECT j.id, j.status INTO first FROM lastcall_jobs j
        WHERE j.line BETWEEN of_line AND of_line AND j.keyed AND (j.finished_at IS NULL OR j.ordinal > 0 AND j.setback = 'failed')
        ORDER BY j.line, j.ordinal LIMIT 1;
        IF first.id <> job THEN
            RETURN format('job %s, which is first in its order and %s', first.id,
                CASE first.status WHEN 'failed' THEN 'has failed' ELSE 'is ' || first.status END);
        END IF;
    END IF;
    SELECT k.key, k.used INTO full_key
    FROM unnest(its_keys, its_maximums) AS n(key, maximum) JOIN lastcall_keys k ON k.key = n.key
    WHERE k.generation = lastcall_generation() AND k.used >= n.maximum LIMIT 1;
    RETURN CASE WHEN FOUND THEN format('room in %s, which has %s in use', full_key.key, full_key.used) END;
END $$;
-- +goose StatementEnd
