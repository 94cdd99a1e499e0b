-- Freeing the places of keys, and waking the lines that wait for them. 00005_keys.sql has the terms.

-- +goose Up

-- lastcall_wake gives turns to as many lines as these keys have room for. It does so
-- for each queue, type and maximum, since any of those may be unable to use the room.
-- Tenants are woken in rotation. It returns the lanes of the lines that it woke, or NULL.
-- +goose StatementBegin
CREATE FUNCTION lastcall_wake(gen integer, open_keys text[]) RETURNS lastcall_lane_name[] LANGUAGE plpgsql AS $$
DECLARE
    woken_lanes lastcall_lane_name[];
    woken_keys text[];
    first_tenants text[];
BEGIN
    WITH RECURSIVE kinds AS (
        SELECT first.* FROM (SELECT DISTINCT unnest(open_keys) AS key) k, LATERAL (
            SELECT w.key, w.queue, w.type, w.maximum FROM lastcall_waits w
            WHERE w.generation = gen AND w.key = k.key AND w.maximum IS NOT NULL
            ORDER BY w.queue, w.type, w.maximum LIMIT 1) first
        UNION ALL
        SELECT next.* FROM kinds k, LATERAL (
            SELECT w.key, w.queue, w.type, w.maximum FROM lastcall_waits w
            WHERE w.generation = gen AND (w.key, w.queue, w.type, w.maximum) > (k.key, k.queue, k.type, k.maximum)
                AND w.key <= k.key AND w.maximum IS NOT NULL
            ORDER BY w.key, w.queue, w.type, w.maximum LIMIT 1) next
    ), rooms AS MATERIALIZED (
        SELECT k.*, least(k.maximum - coalesce(u.used, 0), 50) AS room, coalesce(u.last_tenant, '') AS last_tenant
        FROM kinds k LEFT JOIN LATERAL (
            SELECT * FROM lastcall_keys u WHERE u.key = k.key AND u.generation = gen LIMIT 1) u ON true
    ), chosen AS (
        SELECT r.key, r.last_tenant, w.* FROM rooms r, LATERAL (
            (SELECT w.ctid AS place, w.tenant FROM lastcall_waits w
            WHERE (w.generation, w.key, w.queue, w.type, w.maximum) = (gen, r.key, r.queue, r.type, r.maximum)
                AND w.tenant > r.last_tenant
            ORDER BY w.tenant, w.run_at LIMIT r.room)
            UNION ALL
            (SELECT w.ctid, w.tenant FROM lastcall_waits w
            WHERE (w.generation, w.key, w.queue, w.type, w.maximum) = (gen, r.key, r.queue, r.type, r.maximum)
                AND w.tenant <= r.last_tenant
            ORDER BY w.tenant, w.run_at LIMIT r.room)
            LIMIT r.room) w
        WHERE r.room > 0
    ), woken AS (
        DELETE FROM lastcall_waits WHERE ctid = ANY (ARRAY(SELECT place FROM chosen)) RETURNING *
    ), turned AS (
        INSERT INTO lastcall_turns SELECT line, job, run_at, queue, type, tenant, maximum, key, gen FROM woken
    )
    SELECT array_agg(key), array_agg(nullif(tenant, last_tenant)),
        (SELECT array_agg((queue, type)::lastcall_lane_name) FROM (SELECT DISTINCT queue, type FROM woken) lanes)
    INTO woken_keys, first_tenants, woken_lanes
    FROM (SELECT DISTINCT ON (key) * FROM chosen ORDER BY key, tenant <= last_tenant, tenant) firsts;

    IF array_remove(first_tenants, NULL) <> '{}' THEN
        INSERT INTO lastcall_keys
        SELECT key, 0, tenant, gen FROM unnest(woken_keys, first_tenants) AS f(key, tenant) WHERE tenant IS NOT NULL
        ON CONFLICT (key, generation) DO UPDATE SET last_tenant = excluded.last_tenant;
    END IF;
    RETURN woken_lanes;
END $$;
-- +goose StatementEnd

-- lastcall_forget deletes those of the keys that nobody uses or waits for.
-- +goose StatementBegin
CREATE FUNCTION lastcall_forget(gen integer, idle_keys text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM lastcall_keys k WHERE k.key = ANY (idle_keys) AND k.generation = gen AND k.used = 0 AND (
        SELECT true FROM lastcall_waits w WHERE w.generation = gen AND w.key = k.key AND w.maximum IS NOT NULL
        ORDER BY w.queue LIMIT 1) IS NULL;
END $$;
-- +goose StatementEnd

-- lastcall_free gives up one place for each mention of a key, and wakes those who wait.
-- It returns their lanes, or NULL.
-- +goose StatementBegin
CREATE FUNCTION lastcall_free(gen integer, freed text[]) RETURNS lastcall_lane_name[] LANGUAGE plpgsql AS $$
DECLARE
    awaited text[] := ARRAY(
        SELECT f.key FROM unnest(freed) AS f(key) WHERE (
            SELECT true FROM lastcall_waits w WHERE w.generation = gen AND w.key = f.key AND w.maximum IS NOT NULL
            ORDER BY w.queue LIMIT 1));
    places bigint;
BEGIN
    WITH unused AS (
        DELETE FROM lastcall_keys WHERE key = ANY (freed) AND generation = gen AND key <> ALL (awaited)
            AND (used = 1 OR used = lastcall_mentions(freed, key))
        RETURNING used
    )
    SELECT coalesce(sum(used), 0) INTO places FROM unused;
    IF places < cardinality(freed) THEN
        UPDATE lastcall_keys SET used = used - lastcall_mentions(freed, key) WHERE key = ANY (freed) AND generation = gen;
    END IF;
    RETURN CASE WHEN awaited <> '{}' THEN lastcall_wake(gen, awaited) END;
END $$;
-- +goose StatementEnd

-- lastcall_count_starts begins the spans of the rates of runs that have started. As that
-- is after the handler's start, no delay on the way to it can crowd two spans together.
-- +goose StatementBegin
CREATE FUNCTION lastcall_count_starts(gen integer, ids uuid[], claims bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    WITH started AS (
        SELECT h.* FROM unnest(ids, claims) AS s(id, claim), LATERAL (
            SELECT h.ctid AS place, h.keys FROM lastcall_holds h
            WHERE h.job BETWEEN s.id AND s.id AND h.claim = s.claim ORDER BY h.job LIMIT 1) h
    ), counted AS (
        INSERT INTO lastcall_starts SELECT clock_timestamp() + split_part(key, ':', 2)::interval, key, gen
        FROM (SELECT DISTINCT place, keys FROM started) s, unnest(s.keys) AS key WHERE key ^@ 'rate:'
    )
    UPDATE lastcall_holds h SET keys = ARRAY(SELECT key FROM unnest(h.keys) AS key WHERE NOT key ^@ 'rate:')
    WHERE h.ctid = ANY (ARRAY(SELECT place FROM started));
END $$;
-- +goose StatementEnd

-- lastcall_release ends the holds of runs that are over, and returns the keys to free.
-- +goose StatementBegin
CREATE FUNCTION lastcall_release(ids uuid[], claims bigint[]) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    freed text[];
BEGIN
    WITH ended AS (
        DELETE FROM lastcall_holds WHERE job = ANY (ids) AND (claim = claims[array_position(ids, job)]
            OR array_positions(ids, job) && array_positions(claims, claim)) -- it may be among them twice
        RETURNING keys
    )
    SELECT array_agg(key) INTO freed FROM (SELECT unnest(keys) AS key FROM ended) k;
    RETURN freed;
END $$;
-- +goose StatementEnd

-- lastcall_ring gives turns to the lines whose time has come, and returns the keys of
-- the starts whose span is over.
-- +goose StatementBegin
CREATE FUNCTION lastcall_ring(gen integer, moment timestamptz) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    freed text[];
BEGIN
    WITH due AS (
        DELETE FROM lastcall_waits WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM lastcall_waits WHERE generation = gen AND until <= moment ORDER BY until LIMIT 1000))
        RETURNING *
    ), turned AS (
        INSERT INTO lastcall_turns SELECT line, job, run_at, queue, type, tenant, NULL, NULL, gen FROM due
    ), past AS (
        DELETE FROM lastcall_starts WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM lastcall_starts WHERE generation = gen AND until <= moment ORDER BY until LIMIT 1000))
        RETURNING key
    )
    SELECT array_agg(key) INTO freed FROM past;
    RETURN freed;
END $$;
-- +goose StatementEnd

-- lastcall_alarm returns when lastcall_ring next has something to do. The end of a span
-- can wait a second while no line waits for any rate.
-- +goose StatementBegin
CREATE FUNCTION lastcall_alarm(gen integer, OUT due timestamptz, OUT urgent timestamptz) LANGUAGE plpgsql STABLE AS $$
DECLARE
    next_wait timestamptz;
    next_start timestamptz;
BEGIN
    SELECT (SELECT until FROM lastcall_waits WHERE generation = gen AND until IS NOT NULL ORDER BY until LIMIT 1),
        (SELECT until FROM lastcall_starts WHERE generation = gen ORDER BY until LIMIT 1)
    INTO next_wait, next_start;
    due := least(next_wait, next_start);
    urgent := due;
    IF next_start IS NOT NULL THEN
        PERFORM FROM lastcall_waits WHERE generation = gen AND key >= 'rate:' AND maximum IS NOT NULL ORDER BY key LIMIT 1;
        IF NOT FOUND THEN
            urgent := least(next_wait, next_start + interval '1 second');
        END IF;
    END IF;
END $$;
-- +goose StatementEnd

-- lastcall_release_dead ends the holds of dead workers' runs, once their jobs have been
-- taken from them. Each run is taken to have started.
-- +goose StatementBegin
CREATE FUNCTION lastcall_release_dead(ids uuid[], claims bigint[]) RETURNS void LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_hashjoin = off SET enable_mergejoin = off SET enable_sort = off SET enable_incremental_sort = off
AS $$
DECLARE
    gen integer := lastcall_lock_keys();
BEGIN
    SELECT array_agg(d.id), array_agg(d.claim) INTO ids, claims FROM unnest(ids, claims) AS d(id, claim)
    WHERE (
        SELECT j.status = 'running' AND j.delivery = d.claim FROM lastcall_jobs j
        WHERE j.id BETWEEN d.id AND d.id ORDER BY j.id LIMIT 1) IS NOT TRUE;
    PERFORM lastcall_count_starts(gen, ids, claims);
    PERFORM lastcall_free(gen, lastcall_release(ids, claims));
    PERFORM lastcall_announce('', '', true, now());
END $$;
-- +goose StatementEnd
