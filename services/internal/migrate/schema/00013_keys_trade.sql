-- A worker's round trip for keyed jobs. 00005_keys.sql has the terms.

-- +goose Up

-- lastcall_trade_keyed is lastcall_trade for the jobs in lines. It also releases the
-- holds of the outcomes, and counts the starts of runs that have a rate.
--
-- It returns lastcall_trade's rows of kinds state and job. Payloads come only if they
-- are few bytes, so that a client which does not read cannot keep the lock. The last
-- row is of the kind news, and its payload is a jobstore.KeyedNews.
-- +goose StatementBegin
CREATE FUNCTION lastcall_trade_keyed(
    me text,
    ids uuid[], claims bigint[], places tid[], results text[],
    verdicts text[], delays_ms bigint[], errors text[], checkpoints text[],
    started_ids uuid[], started_claims bigint[],
    queues text[], types text[], after_tenants text[], wanted integer[],
    room bigint, suspect_allowed boolean
) RETURNS TABLE (
    kind text, more boolean, run_at timestamptz, id uuid, claim bigint, status text, queue text, type text,
    attempts integer, max_attempts integer, timeout_ms bigint, suspect boolean, payload json, headers json, checkpoint json,
    row_place tid
) LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_hashjoin = off SET enable_mergejoin = off SET enable_sort = off SET enable_incremental_sort = off
AS $$
DECLARE
    gen integer;
    room_before bigint := room;
    n integer;
    freed text[];
    woken lastcall_lane_name[];
    has_new_turns boolean := false;
    admitted record;
    choice lastcall_choice;
    chosen tid[];
    deferred tid[];
    wakers text[];
    rounds jsonb := '{}';
    rated boolean := false;
    ready lastcall_lane_name[];
BEGIN
    IF ids IS NOT NULL THEN
        FOR kind, id, claim, status IN
            SELECT t.kind, t.id, t.claim, t.status
            FROM lastcall_trade(me, ids, claims, places, results, verdicts, delays_ms, errors, checkpoints,
                NULL, NULL, NULL, NULL, NULL, 0, false, NULL, NULL) t
        LOOP
            RETURN NEXT;
            FOREACH n IN ARRAY array_positions(ids, id) LOOP
                IF status = 'running' AND claims[n] = claim THEN -- the outcome will be sent again
                    claims[n] := NULL;
                END IF;
            END LOOP;
        END LOOP;
    END IF;

    gen := lastcall_lock_keys();
    IF started_ids IS NOT NULL THEN
        PERFORM lastcall_count_starts(gen, started_ids, started_claims);
    END IF;
    IF ids IS NOT NULL THEN
        freed := lastcall_release(ids, claims);
    END IF;
    IF (lastcall_alarm(gen)).due <= clock_timestamp() THEN
        freed := freed || lastcall_ring(gen, clock_timestamp());
        has_new_turns := true;
    END IF;
    IF freed IS NOT NULL THEN
        woken := lastcall_free(gen, freed);
    END IF;
    IF woken IS NOT NULL THEN
        has_new_turns := true;
        -- The lane that freed a key would take it again for as long as it had jobs. So if
        -- another waits, this call claims nothing, and the worker's next asks for both.
        IF NOT woken <@ ARRAY(SELECT w::lastcall_lane_name FROM unnest(queues, types) AS w) THEN
            queues := NULL;
        END IF;
    END IF;
    IF lastcall_has_open_turn(gen) THEN -- with no slots, this only sorts them
        wakers := (lastcall_admit(gen, me, ('', '{""}', 0, '', 0, false))).wakers;
        has_new_turns := true;
    END IF;

    FOR n IN 1 .. coalesce(cardinality(queues), 0) LOOP
        CONTINUE WHEN queues[n] = queues[n - 1];
        admitted := lastcall_admit(gen, me, (queues[n], types[n : n - 1 + lastcall_mentions(queues, queues[n])],
            wanted[n], after_tenants[n], room, suspect_allowed));
        wakers := wakers || admitted.wakers;
        choice := admitted.choice;
        has_new_turns := has_new_turns OR choice.has_moved IS TRUE;
        chosen := chosen || choice.chosen;
        deferred := deferred || choice.deferred;
        room := (choice.rest).room;
        suspect_allowed := (choice.rest).suspect_allowed;
        rounds := rounds || jsonb_build_object(queues[n], (choice.rest).after_tenant);
        rated := rated OR 'rate:' < ANY (choice.used_keys COLLATE "C");
    END LOOP;
    IF chosen IS NOT NULL OR deferred IS NOT NULL THEN
        RETURN QUERY
        SELECT t.kind, t.more, t.run_at, t.id, t.claim, t.status, t.queue, t.type, t.attempts, t.max_attempts,
            t.timeout_ms, t.suspect, CASE WHEN room_before - room < 32768 THEN t.payload END, t.headers,
            CASE WHEN room_before - room < 32768 THEN t.checkpoint END, t.row_place
        FROM lastcall_trade(me, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL,
            NULL, NULL, NULL, NULL, NULL, 0, false, chosen, deferred) t;
    END IF;

    IF wakers IS NOT NULL THEN
        has_new_turns := lastcall_wake(gen, wakers) IS NOT NULL OR has_new_turns;
        PERFORM lastcall_forget(gen, wakers);
    END IF;
    ready := lastcall_ready_lanes(gen);
    IF has_new_turns THEN
        PERFORM lastcall_announce(lane.queue, lane.type, true, now()) FROM unnest(ready) AS lane;
    END IF;
    kind := 'news';
    payload := json_build_object('afterTenants', rounds, 'ready', ready, 'woken', woken, 'reportStarts', rated,
        'alarmIn', extract(epoch FROM (lastcall_alarm(gen)).urgent - clock_timestamp()));
    RETURN NEXT;
END $$;
-- +goose StatementEnd
