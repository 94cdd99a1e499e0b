-- Choosing the keyed jobs that start. 00005_keys.sql has the terms.

-- +goose Up

-- A want is what a worker asks of one queue. room and suspect_allowed are as for lastcall_trade.
CREATE TYPE lastcall_want AS (
    queue text, types text[], slots integer, after_tenant text, room bigint, suspect_allowed boolean
);

-- A choice is what becomes of some fronts.
CREATE TYPE lastcall_choice AS (
    rest      lastcall_want,    -- what is left of the want
    chosen    tid[],
    holds     lastcall_holds[], -- of the chosen
    used_keys text[],           -- one mention for each place that they use
    deferred  tid[],            -- suspects that must wait a second
    stops     lastcall_waits[], -- where each line stops; one with no key waits only for a slot
    has_moved boolean           -- an order stops in a lane that was not asked for
);

-- lastcall_usage returns, by key, the places in use of those of the fronts' keys that have a row.
-- +goose StatementBegin
CREATE FUNCTION lastcall_usage(gen integer, fronts lastcall_front[]) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        SELECT coalesce(jsonb_object_agg(k.key, k.used), '{}') FROM lastcall_keys k
        WHERE k.key = ANY (ARRAY(SELECT unnest((front).keys) FROM (SELECT unnest(fronts) AS front) f))
            AND k.generation = gen);
END $$;
-- +goose StatementEnd

CREATE FUNCTION lastcall_stop(job lastcall_front, key text, maximum integer, until timestamptz) RETURNS lastcall_waits
LANGUAGE sql IMMUTABLE AS $$
    SELECT (job.line, job.id, job.run_at, job.queue, job.type, job.tenant, key, maximum, until, NULL)::lastcall_waits
$$;

-- lastcall_choose goes along each line until a job cannot start. It touches no table.
-- +goose StatementBegin
CREATE FUNCTION lastcall_choose(
    me text, want lastcall_want, tenants text[], fronts lastcall_front[], usage jsonb, locked tid[]
) RETURNS lastcall_choice LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := clock_timestamp();
    slots integer := want.slots;
    job lastcall_front;
    this_tenant integer;
    tenant_left integer;
    this_line uuid;
    line_left integer;
    stopped_line uuid;
    locked_line uuid;
    full_key integer;
    chosen tid[];
    deferred tid[];
    holds lastcall_holds[];
    used_keys text[] := '{}';
    stops lastcall_waits[];
    has_moved boolean := false;
BEGIN
    FOREACH job IN ARRAY fronts LOOP
        CONTINUE WHEN job.line = stopped_line;
        IF job.line IS DISTINCT FROM this_line THEN
            this_line := job.line;
            line_left := job.line_quota;
            IF job.tenant_number IS DISTINCT FROM this_tenant THEN
                this_tenant := job.tenant_number;
                tenant_left := lastcall_tenant_quota(slots, cardinality(tenants), this_tenant);
            END IF;
        END IF;

        full_key := NULL;
        FOR k IN REVERSE cardinality(job.keys) .. 1 LOOP
            IF coalesce((usage -> job.keys[k])::integer, 0) + lastcall_mentions(used_keys, job.keys[k]) >= job.maximums[k] THEN
                full_key := k;
            END IF;
        END LOOP;

        IF job.failed THEN
            stops := stops || lastcall_stop(job, 'failed', NULL, NULL);
        ELSIF job.run_at > moment THEN
            stops := stops || lastcall_stop(job, 'time', NULL, job.run_at);
        ELSIF full_key IS NOT NULL THEN
            stops := stops || lastcall_stop(job, job.keys[full_key], job.maximums[full_key], NULL);
        ELSIF line_left = 0 OR tenant_left = 0 OR want.slots = 0 OR want.room <= 0
            OR job.queue <> want.queue OR job.type <> ALL (want.types)
        THEN
            stops := stops || lastcall_stop(job, NULL, job.maximums[1], NULL);
        ELSE
            line_left := line_left - 1;
            IF job.place = ANY (locked) THEN
                IF job.line IS DISTINCT FROM locked_line THEN
                    locked_line := job.line;
                    stops := stops || lastcall_stop(job, 'lock', NULL, moment + interval '100 ms');
                END IF;
            ELSIF job.suspect AND NOT want.suspect_allowed THEN
                deferred := deferred || job.place;
            ELSE
                chosen := chosen || job.place;
                holds := holds || (job.id, job.claim, moment, me, job.keys)::lastcall_holds;
                used_keys := used_keys || job.keys;
                tenant_left := tenant_left - 1;
                want.slots := want.slots - 1;
                want.room := want.room - job.bytes;
                want.suspect_allowed := want.suspect_allowed AND NOT job.suspect;
                want.after_tenant := tenants[this_tenant];
                CONTINUE;
            END IF;
            CONTINUE WHEN NOT job.in_order; -- only in an order may nothing pass a job that was put off
        END IF;
        stopped_line := job.line;
        has_moved := has_moved OR job.queue <> want.queue OR job.type <> ALL (want.types);
    END LOOP;
    RETURN (want, chosen, holds, used_keys, deferred, stops, has_moved)::lastcall_choice;
END $$;
-- +goose StatementEnd

-- lastcall_lock_jobs returns the places that it could not lock, or NULL. Another
-- transaction has those rows, or has changed them since they were read.
-- +goose StatementBegin
CREATE FUNCTION lastcall_lock_jobs(places tid[]) RETURNS tid[] LANGUAGE plpgsql AS $$
DECLARE
    locked tid[] := ARRAY(SELECT ctid FROM lastcall_jobs WHERE ctid = ANY (places) FOR NO KEY UPDATE SKIP LOCKED);
BEGIN
    IF places IS NULL OR places <@ locked THEN
        RETURN NULL;
    END IF;
    RETURN ARRAY(SELECT unnest(places) EXCEPT SELECT unnest(locked));
END $$;
-- +goose StatementEnd

-- lastcall_store_stops makes a turn or a wait of each stop. If a choice has filled both a
-- key and most of the slots, the key may well have room again by the line's next visit.
-- A turn then spares it the wait and the wake.
--
-- A line with jobs left over is expected to fill two slots next time. So a claim from many
-- long lines visits half as many of them, which saves a fifth of its time.
-- +goose StatementBegin
CREATE FUNCTION lastcall_store_stops(gen integer, choice lastcall_choice) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    soon_free text[] := CASE WHEN (choice.rest).slots < cardinality(choice.chosen) THEN choice.used_keys ELSE '{}' END;
    turned integer;
BEGIN
    INSERT INTO lastcall_turns
    SELECT line, job, run_at, queue, type, tenant, maximum, NULL, gen, least(maximum, 2) FROM unnest(choice.stops)
    WHERE key IS NULL OR key = ANY (soon_free);
    GET DIAGNOSTICS turned = ROW_COUNT;
    IF turned < cardinality(choice.stops) THEN
        INSERT INTO lastcall_waits AS w
        SELECT line, job, run_at, queue, type, tenant, key, maximum, until, gen FROM unnest(choice.stops)
        WHERE key IS NOT NULL AND key <> ALL (soon_free)
        ON CONFLICT (line, generation, key) DO UPDATE SET job = excluded.job, run_at = excluded.run_at
            WHERE (excluded.run_at, excluded.job) < (w.run_at, w.job);
    END IF;
END $$;
-- +goose StatementEnd

-- lastcall_store_holds takes the places of the chosen jobs. usage tells which keys
-- have a row, which is quicker than an insert that is ready for a conflict.
-- +goose StatementBegin
CREATE FUNCTION lastcall_store_holds(gen integer, choice lastcall_choice, usage jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO lastcall_holds SELECT * FROM unnest(choice.holds);
    IF usage ?| choice.used_keys THEN
        UPDATE lastcall_keys SET used = used + lastcall_mentions(choice.used_keys, key)
        WHERE key = ANY (choice.used_keys) AND generation = gen;
    END IF;
    IF NOT usage ?& choice.used_keys THEN
        INSERT INTO lastcall_keys
        SELECT key, count(*), '', gen FROM unnest(choice.used_keys) AS key WHERE NOT usage ? key GROUP BY key;
    END IF;
END $$;
-- +goose StatementEnd

-- lastcall_admit chooses and locks the jobs of one queue that may start, and gives them holds.
-- Each line that it visits ends up empty, waiting, or with a new turn. wakers are the keys
-- that had woken those lines, and may have room left for others.
-- +goose StatementBegin
CREATE FUNCTION lastcall_admit(gen integer, me text, want lastcall_want, OUT choice lastcall_choice, OUT wakers text[])
LANGUAGE plpgsql AS $$
DECLARE
    tenants text[] := lastcall_next_tenants(gen, want.queue, want.types, want.after_tenant, greatest(want.slots, 1));
    has_spare_slots boolean := cardinality(tenants) < want.slots;
    taken record;
    favoured text[] := '{}';
    fronts lastcall_front[];
    usage jsonb;
    missed tid[];
    locked tid[];
BEGIN
    choice.rest := want;
    IF tenants = '{}' THEN
        RETURN;
    END IF;
    taken := lastcall_take_turns(gen, want.queue, want.types, tenants,
        CASE WHEN want.slots = 0 THEN 1000 ELSE ceil(want.slots::real / cardinality(tenants))::integer END);
    wakers := taken.wakers;

    -- With slots to spare, the order of the tenants decides only who gets a key that
    -- several were woken for. It goes to the one whose turn that key has come to.
    IF wakers IS NOT NULL AND has_spare_slots AND cardinality(tenants) > 1 THEN
        favoured := ARRAY(
            SELECT last_tenant FROM lastcall_keys WHERE key = ANY (wakers) AND generation = gen AND last_tenant = ANY (tenants));
    END IF;

    -- This is a statement of its own, so that it sees the job of every turn taken.
    fronts := lastcall_line_fronts(taken.turns, tenants, favoured, want.slots);
    usage := lastcall_usage(gen, fronts);
    LOOP
        choice := lastcall_choose(me, want, tenants, fronts, usage, locked);
        missed := lastcall_lock_jobs(choice.chosen || choice.deferred);
        EXIT WHEN missed IS NULL;
        locked := locked || missed;
    END LOOP;
    IF choice.stops IS NOT NULL THEN
        PERFORM lastcall_store_stops(gen, choice);
    END IF;
    IF choice.holds IS NOT NULL THEN
        PERFORM lastcall_store_holds(gen, choice, usage);
    END IF;

    -- With slots to spare, the first tenant got the most. Else the round goes on from where it stopped.
    -- A tenant that found its key full keeps its place, unless it has more turns to be passed over.
    want := choice.rest;
    IF has_spare_slots AND choice.chosen IS NOT NULL THEN
        want.after_tenant := tenants[1];
    ELSIF want.slots > 0 AND want.room > 0 THEN
        IF lastcall_next_tenants(gen, want.queue, want.types, want.after_tenant, 1) && tenants THEN
            want.after_tenant := tenants[cardinality(tenants)];
        END IF;
    END IF;
    choice.rest := want;
END $$;
-- +goose StatementEnd
