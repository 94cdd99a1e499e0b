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

-- +goose Up

-- A turn says that a line may have a job that can start, from this job on. A line may
-- have many. One with no queue and type is looked at by any worker.
CREATE TABLE lastcall_turns (
    line     uuid NOT NULL,
    job      uuid NOT NULL,
    run_at   timestamptz NOT NULL,
    queue    text COLLATE "C" NOT NULL,
    type     text COLLATE "C" NOT NULL,
    tenant   text COLLATE "C" NOT NULL,
    maximum  integer,         -- the least among the line's keys, which bounds how much of it is read
    woken_by text COLLATE "C" -- a key whose room is to be offered to the next line, if this leaves any
);
CREATE INDEX lastcall_turns_next ON lastcall_turns (queue, type, tenant, run_at);

-- A wait is a turn that has been set aside. It waits for room in a key; for a 'time';
-- for a 'failed' job to be retried or cancelled; or for a 'lock' on its job's row.
CREATE TABLE lastcall_waits (
    line    uuid NOT NULL,
    job     uuid NOT NULL,
    run_at  timestamptz NOT NULL,
    queue   text COLLATE "C" NOT NULL,
    type    text COLLATE "C" NOT NULL,
    tenant  text COLLATE "C" NOT NULL,
    key     text COLLATE "C" NOT NULL,
    maximum integer,
    until   timestamptz,
    PRIMARY KEY (line, key)
);
CREATE INDEX lastcall_waits_by_key ON lastcall_waits (key, queue, type, maximum, tenant, run_at) WHERE maximum IS NOT NULL;
CREATE INDEX lastcall_waits_by_time ON lastcall_waits (until) WHERE until IS NOT NULL;

-- The keys that are in use: 'limit:K', 'order:K' and 'rate:SPAN:K'.
CREATE TABLE lastcall_keys (
    key         text COLLATE "C" PRIMARY KEY,
    used        integer NOT NULL CHECK (used >= 0),
    last_tenant text COLLATE "C" NOT NULL DEFAULT '' -- the next wake begins after it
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
    until timestamptz NOT NULL,
    key   text COLLATE "C" NOT NULL
);
CREATE INDEX lastcall_starts_by_time ON lastcall_starts (until);

-- lastcall_give_turn is for a job that is pending again, has a new time, or has left its
-- line other than by a run. In an order, the job that is next may be in any queue.
-- +goose StatementBegin
CREATE FUNCTION lastcall_give_turn() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    turn lastcall_turns := (OLD.line, OLD.id, coalesce(NEW.run_at, OLD.run_at), '', '', '', OLD.maximums[1], NULL);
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

-- The functions that have no settings of their own run under their caller's.

-- lastcall_lock_keys takes the one lock, until the commit. If the client freezes
-- in a transaction, Postgres ends that.
-- +goose StatementBegin
CREATE FUNCTION lastcall_lock_keys() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock('lastcall_keys'::regclass::integer, 0),
        set_config('idle_in_transaction_session_timeout', '3s', true);
END $$;
-- +goose StatementEnd

CREATE FUNCTION lastcall_lane_name(queue text, type text) RETURNS text LANGUAGE sql IMMUTABLE
    AS $$ SELECT length(queue)::text || ':' || queue || type $$;

-- lastcall_wake gives turns to as many lines as these keys have room for. It does so
-- for each queue, type and maximum, since any of those may be unable to use the room.
-- Tenants are woken in rotation. It returns the lanes of the lines that it woke, or NULL.
-- +goose StatementBegin
CREATE FUNCTION lastcall_wake(open_keys text[]) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    woken_lanes text[];
    woken_keys text[];
    first_tenants text[];
BEGIN
    WITH RECURSIVE kinds AS (
        SELECT first.* FROM (SELECT DISTINCT unnest(open_keys) AS key) k, LATERAL (
            SELECT w.key, w.queue, w.type, w.maximum FROM lastcall_waits w WHERE w.key = k.key AND w.maximum IS NOT NULL
            ORDER BY w.queue, w.type, w.maximum LIMIT 1) first
        UNION ALL
        SELECT next.* FROM kinds k, LATERAL (
            SELECT w.key, w.queue, w.type, w.maximum FROM lastcall_waits w
            WHERE (w.key, w.queue, w.type, w.maximum) > (k.key, k.queue, k.type, k.maximum) AND w.key <= k.key
                AND w.maximum IS NOT NULL
            ORDER BY w.key, w.queue, w.type, w.maximum LIMIT 1) next
    ), rooms AS MATERIALIZED (
        SELECT k.*, least(k.maximum - coalesce(u.used, 0), 50) AS room, coalesce(u.last_tenant, '') AS last_tenant
        FROM kinds k LEFT JOIN LATERAL (
            SELECT * FROM lastcall_keys u WHERE u.key BETWEEN k.key AND k.key ORDER BY u.key LIMIT 1) u ON true
    ), chosen AS (
        SELECT r.key, r.last_tenant, w.* FROM rooms r, LATERAL (
            (SELECT w.ctid AS place, w.tenant FROM lastcall_waits w
            WHERE (w.key, w.queue, w.type, w.maximum) = (r.key, r.queue, r.type, r.maximum) AND w.tenant > r.last_tenant
            ORDER BY w.tenant, w.run_at LIMIT r.room)
            UNION ALL
            (SELECT w.ctid, w.tenant FROM lastcall_waits w
            WHERE (w.key, w.queue, w.type, w.maximum) = (r.key, r.queue, r.type, r.maximum) AND w.tenant <= r.last_tenant
            ORDER BY w.tenant, w.run_at LIMIT r.room)
            LIMIT r.room) w
        WHERE r.room > 0
    ), woken AS (
        DELETE FROM lastcall_waits WHERE ctid = ANY (ARRAY(SELECT place FROM chosen)) RETURNING *
    ), turned AS (
        INSERT INTO lastcall_turns SELECT line, job, run_at, queue, type, tenant, maximum, key FROM woken
    )
    SELECT array_agg(key), array_agg(nullif(tenant, last_tenant)),
        (SELECT array_agg(lastcall_lane_name(queue, type)) FROM woken)
    INTO woken_keys, first_tenants, woken_lanes
    FROM (SELECT DISTINCT ON (key) * FROM chosen ORDER BY key, tenant <= last_tenant, tenant) firsts;

    IF array_remove(first_tenants, NULL) <> '{}' THEN
        INSERT INTO lastcall_keys
        SELECT key, 0, tenant FROM unnest(woken_keys, first_tenants) AS f(key, tenant) WHERE tenant IS NOT NULL
        ON CONFLICT (key) DO UPDATE SET last_tenant = excluded.last_tenant;
    END IF;
    RETURN woken_lanes;
END $$;
-- +goose StatementEnd

-- lastcall_forget deletes those of the keys that nobody uses or waits for.
-- +goose StatementBegin
CREATE FUNCTION lastcall_forget(idle_keys text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM lastcall_keys k WHERE k.key = ANY (idle_keys) AND k.used = 0 AND (
        SELECT true FROM lastcall_waits w WHERE w.key = k.key AND w.maximum IS NOT NULL ORDER BY w.queue LIMIT 1) IS NULL;
END $$;
-- +goose StatementEnd

-- lastcall_free gives up one place for each mention of a key, and wakes those who wait.
-- It returns their lanes, or NULL.
-- +goose StatementBegin
CREATE FUNCTION lastcall_free(freed text[]) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    awaited text[];
BEGIN
    WITH counts AS MATERIALIZED (
        SELECT k.ctid AS place, k.key, k.used - f.places AS used, (
            SELECT true FROM lastcall_waits w WHERE w.key = k.key AND w.maximum IS NOT NULL ORDER BY w.queue LIMIT 1
        ) AS is_awaited
        FROM (SELECT key, count(*) AS places FROM unnest(freed) AS key GROUP BY key) f, LATERAL (
            SELECT ctid, * FROM lastcall_keys k WHERE k.key BETWEEN f.key AND f.key ORDER BY k.key LIMIT 1) k
    ), unused AS (
        DELETE FROM lastcall_keys WHERE ctid = ANY (ARRAY(SELECT place FROM counts WHERE used = 0 AND is_awaited IS NULL))
    ), lowered AS (
        UPDATE lastcall_keys k SET used = c.used FROM counts c WHERE k.ctid = c.place AND (c.used <> 0 OR c.is_awaited)
    )
    SELECT array_agg(key) INTO awaited FROM counts WHERE is_awaited;
    RETURN CASE WHEN awaited IS NOT NULL THEN lastcall_wake(awaited) END;
END $$;
-- +goose StatementEnd

-- lastcall_count_starts begins the spans of the rates of runs that have started. As that
-- is after the handler's start, no delay on the way to it can crowd two spans together.
-- +goose StatementBegin
CREATE FUNCTION lastcall_count_starts(ids uuid[], claims bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    WITH started AS (
        SELECT h.* FROM unnest(ids, claims) AS s(id, claim), LATERAL (
            SELECT h.ctid AS place, h.keys FROM lastcall_holds h
            WHERE h.job BETWEEN s.id AND s.id AND h.claim = s.claim ORDER BY h.job LIMIT 1) h
    ), counted AS (
        INSERT INTO lastcall_starts SELECT clock_timestamp() + split_part(key, ':', 2)::interval, key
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
        DELETE FROM lastcall_holds WHERE ctid = ANY (ARRAY(
            SELECT h.ctid FROM unnest(ids, claims) AS e(id, claim), LATERAL (
                SELECT h.ctid FROM lastcall_holds h
                WHERE h.job BETWEEN e.id AND e.id AND h.claim = e.claim ORDER BY h.job LIMIT 1) h))
        RETURNING keys
    )
    SELECT array_agg(key) INTO freed FROM ended, unnest(keys) AS key;
    RETURN freed;
END $$;
-- +goose StatementEnd

-- lastcall_ring gives turns to the lines whose time has come, and returns the keys of
-- the starts whose span is over.
-- +goose StatementBegin
CREATE FUNCTION lastcall_ring(moment timestamptz) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    freed text[];
BEGIN
    WITH due AS (
        DELETE FROM lastcall_waits WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM lastcall_waits WHERE until <= moment ORDER BY until LIMIT 1000))
        RETURNING *
    ), turned AS (
        INSERT INTO lastcall_turns SELECT line, job, run_at, queue, type, tenant FROM due
    ), past AS (
        DELETE FROM lastcall_starts WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM lastcall_starts WHERE until <= moment ORDER BY until LIMIT 1000))
        RETURNING key
    )
    SELECT array_agg(key) INTO freed FROM past;
    RETURN freed;
END $$;
-- +goose StatementEnd

-- lastcall_alarm returns when lastcall_ring next has something to do. The end of a span
-- can wait a second while no line waits for any rate.
-- +goose StatementBegin
CREATE FUNCTION lastcall_alarm(OUT due timestamptz, OUT urgent timestamptz) LANGUAGE plpgsql STABLE AS $$
DECLARE
    next_wait timestamptz;
    next_start timestamptz;
BEGIN
    SELECT (SELECT until FROM lastcall_waits WHERE until IS NOT NULL ORDER BY until LIMIT 1),
        (SELECT until FROM lastcall_starts ORDER BY until LIMIT 1)
    INTO next_wait, next_start;
    due := least(next_wait, next_start);
    urgent := due;
    IF next_start IS NOT NULL THEN
        PERFORM FROM lastcall_waits WHERE key >= 'rate:' AND maximum IS NOT NULL ORDER BY key LIMIT 1;
        IF NOT FOUND THEN
            urgent := least(next_wait, next_start + interval '1 second');
        END IF;
    END IF;
END $$;
-- +goose StatementEnd

-- lastcall_ready_lanes returns each queue and type that has a turn.
-- +goose StatementBegin
CREATE FUNCTION lastcall_ready_lanes() RETURNS TABLE (queue text, type text) LANGUAGE plpgsql STABLE ROWS 10 AS $$
BEGIN
    SELECT t.queue, t.type INTO queue, type FROM lastcall_turns t ORDER BY t.queue, t.type LIMIT 1;
    WHILE FOUND LOOP
        RETURN NEXT;
        SELECT t.queue, t.type INTO queue, type FROM lastcall_turns t
        WHERE (t.queue, t.type) > (lastcall_ready_lanes.queue, lastcall_ready_lanes.type)
        ORDER BY t.queue, t.type LIMIT 1;
    END LOOP;
END $$;
-- +goose StatementEnd

-- lastcall_next_tenants returns the tenants that have a turn, going round from after one.
-- +goose StatementBegin
CREATE FUNCTION lastcall_next_tenants(of_queue text, of_types text[], after text, most integer)
RETURNS text[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        SELECT tenant FROM (
            SELECT DISTINCT round.tenant FROM unnest(of_types) AS y(type), LATERAL (
                WITH RECURSIVE later AS (
                    SELECT after COLLATE "C" AS tenant, 0 AS step
                    UNION ALL
                    SELECT (
                        SELECT t.tenant FROM lastcall_turns t
                        WHERE t.queue = of_queue AND t.type = y.type AND t.tenant > later.tenant ORDER BY t.tenant LIMIT 1
                    ), step + 1
                    FROM later WHERE tenant IS NOT NULL
                ), earlier AS (
                    (SELECT t.tenant FROM lastcall_turns t
                    WHERE t.queue = of_queue AND t.type = y.type AND t.tenant <= after ORDER BY t.tenant LIMIT 1)
                    UNION ALL
                    SELECT (
                        SELECT t.tenant FROM lastcall_turns t
                        WHERE t.queue = of_queue AND t.type = y.type AND t.tenant > earlier.tenant AND t.tenant <= after
                        ORDER BY t.tenant LIMIT 1)
                    FROM earlier WHERE tenant < after
                )
                SELECT tenant FROM later WHERE step > 0 AND tenant IS NOT NULL
                UNION ALL
                SELECT tenant FROM earlier WHERE tenant IS NOT NULL
                LIMIT most) round
        ) tenants ORDER BY tenant <= after, tenant LIMIT most);
END $$;
-- +goose StatementEnd

-- lastcall_take_turns removes the oldest turns of each tenant, and the waits of their
-- lines. It returns one turn for each line, the foremost, and all the keys that woke any.
--
-- A line that was waiting may have a turn for each of a million jobs. Those are cleared
-- in bulk, so that they do not stand in the way of the tenant's other lines.
-- +goose StatementBegin
CREATE FUNCTION lastcall_take_turns(
    of_queue text, of_types text[], tenants text[], each_tenant integer, OUT turns lastcall_turns[], OUT wakers text[]
) LANGUAGE plpgsql AS $$
BEGIN
    WITH oldest AS (
        DELETE FROM lastcall_turns WHERE ctid = ANY (ARRAY(
            SELECT o.ctid FROM unnest(tenants) AS n(tenant), LATERAL (
                SELECT t.ctid FROM unnest(of_types) AS y(type), LATERAL (
                    SELECT t.ctid, t.run_at FROM lastcall_turns t
                    WHERE t.queue = of_queue AND t.type = y.type AND t.tenant = n.tenant
                    ORDER BY t.run_at LIMIT each_tenant) t
                ORDER BY t.run_at LIMIT each_tenant) o))
        RETURNING *
    ), waited AS (
        DELETE FROM lastcall_waits w WHERE w.line = ANY (ARRAY(SELECT line FROM oldest)) AND w.key <> 'lock'
        RETURNING line, job, run_at, queue, type, tenant, maximum, NULL::text
    ), repeats AS (
        DELETE FROM lastcall_turns WHERE ctid = ANY (ARRAY(
            SELECT t.ctid FROM (SELECT DISTINCT type, tenant FROM waited WHERE queue = of_queue) w, LATERAL (
                SELECT t.ctid, t.line FROM lastcall_turns t
                WHERE t.queue = of_queue AND t.type = w.type AND t.tenant = w.tenant
                ORDER BY t.run_at LIMIT 2000 / cardinality(tenants)) t
            WHERE t.line IN (SELECT line FROM waited)))
        RETURNING *
    ), taken AS (
        SELECT * FROM oldest UNION ALL SELECT * FROM waited UNION ALL SELECT * FROM repeats
    )
    SELECT ARRAY(
        SELECT (line, job, run_at, queue, type, tenant, maximum, NULL)::lastcall_turns FROM (
            SELECT DISTINCT ON (line) line, job, run_at, queue, type, maximum,
                CASE WHEN tenant = ANY (tenants) THEN tenant ELSE tenants[1] END AS tenant -- an order may have many
            FROM taken ORDER BY line, run_at, job) foremost
        ORDER BY array_position(tenants, tenant), run_at, job
    ), (SELECT array_agg(woken_by) FROM taken WHERE woken_by IS NOT NULL)
    INTO turns, wakers;
END $$;
-- +goose StatementEnd

-- lastcall_line_fronts returns the first jobs of these lines, and locks those that it can.
-- The tenants share the slots, and each tenant's lines share its part. It returns one job
-- more than a line's quota, at which the line will stop.
-- +goose StatementBegin
CREATE FUNCTION lastcall_line_fronts(turns lastcall_turns[], tenants text[], slots integer)
RETURNS TABLE (
    for_tenant text, tenant_quota integer, line_quota integer, line uuid, id uuid, run_at timestamptz, queue text,
    type text, tenant text, status text, in_order boolean, claim bigint, suspect boolean, bytes integer,
    keys text[], maximums integer[], used integer[], place tid
) LANGUAGE plpgsql AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY SELECT l.tenant, l.tenant_quota, l.line_quota, l.line, j.id, j.run_at, j.queue, j.type, coalesce(j.tenant, ''),
        j.status, j.ordinal > 0, j.delivery + 1, j.crashes >= 2,
        j.payload_bytes + coalesce(octet_length(j.checkpoint::text), 0), j.keys, j.maximums,
        ARRAY(
            SELECT coalesce((SELECT k.used FROM lastcall_keys k WHERE k.key BETWEEN n.key AND n.key ORDER BY k.key LIMIT 1), 0)
            FROM unnest(j.keys) AS n(key)),
        (SELECT h.ctid FROM lastcall_jobs h WHERE h.ctid = j.ctid FOR NO KEY UPDATE SKIP LOCKED)
    FROM (
        SELECT *, least(ceil(tenant_quota::real / lines)::integer, maximum) AS line_quota FROM (
            SELECT t.*, count(*) OVER (PARTITION BY t.tenant) AS lines,
                greatest(1, (slots + cardinality(tenants) - array_position(tenants, t.tenant)) / cardinality(tenants))
                    AS tenant_quota
            FROM unnest(turns) WITH ORDINALITY AS t) counted
        ORDER BY ordinality OFFSET 0
    ) l, LATERAL (
        SELECT j.ctid, j.* FROM lastcall_jobs j
        WHERE (j.line, j.ordinal, j.run_at, j.id) >= (l.line, 0, l.run_at, l.job) AND j.line <= l.line
            AND j.keyed AND (j.finished_at IS NULL OR j.ordinal > 0 AND j.setback = 'failed') AND j.status <> 'running'
        ORDER BY j.line, j.ordinal, j.run_at, j.id LIMIT l.line_quota + 1) j;
END $$;
-- +goose StatementEnd

-- lastcall_admit chooses the jobs of one queue that may start, and gives them holds.
-- Each line that it visits ends up empty, waiting, or with a new turn. room and
-- suspect_allowed are as for lastcall_trade.
-- +goose StatementBegin
CREATE FUNCTION lastcall_admit(
    me text, of_queue text, of_types text[], slots integer, INOUT after_tenant text, INOUT room bigint,
    INOUT suspect_allowed boolean, OUT chosen tid[], OUT deferred tid[], OUT used_keys text[], OUT wakers text[]
) LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := clock_timestamp();
    tenants text[] := lastcall_next_tenants(of_queue, of_types, after_tenant, greatest(slots, 1));
    each_tenant integer := CASE WHEN slots = 0 THEN 1000 ELSE ceil(slots::real / greatest(cardinality(tenants), 1)) END;
    taken record;
    turns lastcall_turns[];
    favoured text[];
    job record;
    slots_left integer := slots;
    this_tenant text;
    tenant_left integer;
    this_line uuid;
    line_left integer;
    stopped_line uuid;
    locked_line uuid;
    full_key integer;
    stop lastcall_waits; -- where a line stops; with no key, it is a turn
    stops lastcall_waits[];
    holds lastcall_holds[];
BEGIN
    IF tenants = '{}' THEN
        RETURN;
    END IF;
    taken := lastcall_take_turns(of_queue, of_types, tenants, each_tenant);
    wakers := taken.wakers;
    turns := taken.turns;
    used_keys := '{}';

    -- With slots to spare, the order of the tenants decides only who gets a key that
    -- several were woken for. It goes to the one whose turn that key has come to.
    IF wakers IS NOT NULL AND cardinality(tenants) BETWEEN 2 AND slots - 1 THEN
        favoured := ARRAY(SELECT k.last_tenant FROM lastcall_keys k WHERE k.key = ANY (wakers));
        turns := ARRAY(
            SELECT turns[n] FROM generate_subscripts(turns, 1) AS n ORDER BY (turns[n]).tenant <> ALL (favoured), n);
    END IF;

    -- This is a statement of its own, so that it sees the job of every turn taken.
    FOR job IN SELECT * FROM lastcall_line_fronts(turns, tenants, slots) LOOP
        CONTINUE WHEN job.line = stopped_line;
        IF job.line IS DISTINCT FROM this_line THEN
            this_line := job.line;
            line_left := job.line_quota;
            IF job.for_tenant IS DISTINCT FROM this_tenant THEN
                this_tenant := job.for_tenant;
                tenant_left := job.tenant_quota;
            END IF;
        END IF;
        line_left := line_left - 1;

        full_key := NULL;
        FOR k IN 1 .. coalesce(cardinality(job.keys), 0) LOOP
            IF job.used[k] + cardinality(array_positions(used_keys, job.keys[k])) >= job.maximums[k] THEN
                full_key := k;
                EXIT;
            END IF;
        END LOOP;

        IF job.status = 'pending' AND job.run_at <= moment AND full_key IS NULL
            AND job.queue = of_queue AND job.type = ANY (of_types)
            AND slots_left > 0 AND tenant_left > 0 AND line_left >= 0 AND room > 0
        THEN
            IF job.place IS NULL THEN -- another transaction has it
                IF job.line IS DISTINCT FROM locked_line THEN
                    locked_line := job.line;
                    stop := (job.line, job.id, job.run_at, job.queue, job.type, job.tenant, 'lock', NULL,
                        moment + interval '100 ms');
                    stops := stops || stop;
                END IF;
            ELSIF job.suspect AND NOT suspect_allowed THEN
                deferred := deferred || job.place;
            ELSE
                chosen := chosen || job.place;
                holds := holds || (job.id, job.claim, moment, me, coalesce(job.keys, '{}'))::lastcall_holds;
                used_keys := used_keys || job.keys;
                suspect_allowed := suspect_allowed AND NOT job.suspect;
                room := room - job.bytes;
                slots_left := slots_left - 1;
                tenant_left := tenant_left - 1;
                after_tenant := job.for_tenant;
                CONTINUE;
            END IF;
            IF job.in_order THEN -- nothing may pass a job that was put off
                stopped_line := job.line;
            END IF;
            CONTINUE;
        END IF;

        stopped_line := job.line;
        stop := (job.line, job.id, job.run_at, job.queue, job.type, job.tenant, NULL, job.maximums[1], NULL);
        IF job.status = 'failed' THEN
            stop.key := 'failed';
            stop.maximum := NULL;
        ELSIF job.run_at > moment THEN
            stop.key := 'time';
            stop.maximum := NULL;
            stop.until := job.run_at;
        ELSIF full_key IS NOT NULL THEN
            stop.key := job.keys[full_key];
            stop.maximum := job.maximums[full_key];
        END IF;
        stops := stops || stop;
    END LOOP;

    -- If this call has filled both a key and the slots, the key may well have room again
    -- by the line's next visit. A turn then spares it the wait and the wake.
    IF stops IS NOT NULL THEN
        WITH sorted AS (
            SELECT s.*, s.key IS NULL OR slots_left = 0 AND s.key = ANY (used_keys) AS is_turn FROM unnest(stops) s
        ), turned AS (
            INSERT INTO lastcall_turns
            SELECT s.line, s.job, s.run_at, s.queue, s.type, s.tenant, s.maximum
            FROM sorted s WHERE is_turn
        )
        INSERT INTO lastcall_waits AS w
        SELECT s.line, s.job, s.run_at, s.queue, s.type, s.tenant, s.key, s.maximum, s.until FROM sorted s WHERE NOT is_turn
        ON CONFLICT (line, key) DO UPDATE SET job = excluded.job, run_at = excluded.run_at
            WHERE (excluded.run_at, excluded.job) < (w.run_at, w.job);
    END IF;
    IF holds IS NOT NULL THEN
        WITH held AS (INSERT INTO lastcall_holds SELECT * FROM unnest(holds))
        INSERT INTO lastcall_keys AS k SELECT key, count(*) FROM unnest(used_keys) AS key GROUP BY key
        ON CONFLICT (key) DO UPDATE SET used = k.used + excluded.used;
    END IF;

    -- With slots to spare, the first tenant got the most. Else the round goes on from where it stopped.
    -- A tenant that found its key full keeps its place, unless it has more turns to be passed over.
    IF cardinality(tenants) < slots AND chosen IS NOT NULL THEN
        after_tenant := tenants[1];
    ELSIF slots_left > 0 AND room > 0 AND lastcall_next_tenants(of_queue, of_types, after_tenant, 1) && tenants THEN
        after_tenant := tenants[cardinality(tenants)];
    END IF;
END $$;
-- +goose StatementEnd

-- lastcall_trade_keyed is lastcall_trade for the jobs in lines. It also releases the
-- holds of the outcomes, and counts the starts of runs that have a rate.
--
-- It returns lastcall_trade's rows of kinds state and job. Payloads come only if they
-- are few bytes, so that a client which does not read cannot keep the lock. Besides:
--   tenant  a queue's new cursor, in the column status
--   ready   a queue and type that still has a turn
--   alarm   the time until a call is needed, in timeout_ms
--   rated   some of these jobs have a rate, and their starts must be reported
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
    room_before bigint := room;
    n integer;
    freed text[];
    woke boolean := false;
    woken_lanes text[];
    admitted record;
    chosen tid[];
    deferred tid[];
    wakers text[];
    rated boolean := false;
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

    PERFORM lastcall_lock_keys();
    IF started_ids IS NOT NULL THEN
        PERFORM lastcall_count_starts(started_ids, started_claims);
    END IF;
    IF ids IS NOT NULL THEN
        freed := lastcall_release(ids, claims);
    END IF;
    IF (lastcall_alarm()).due <= clock_timestamp() THEN
        freed := freed || lastcall_ring(clock_timestamp());
        woke := true;
    END IF;
    IF freed IS NOT NULL THEN
        woken_lanes := lastcall_free(freed);
    END IF;
    IF woken_lanes IS NOT NULL THEN
        woke := true;
        -- The lane that freed a key would take it again for as long as it had jobs. So if
        -- another waits, this call claims nothing, and the worker's next asks for both.
        IF NOT woken_lanes <@ ARRAY(SELECT lastcall_lane_name(w.queue, w.type) FROM unnest(queues, types) AS w(queue, type)) THEN
            queues := NULL;
        END IF;
    END IF;

    PERFORM FROM lastcall_turns t WHERE t.queue <= '' ORDER BY t.queue LIMIT 1;
    IF FOUND THEN
        wakers := (lastcall_admit(me, '', '{""}', 0, '', 0, false)).wakers;
        woke := true;
    END IF;

    kind := 'tenant';
    FOR n IN 1 .. coalesce(cardinality(queues), 0) LOOP
        CONTINUE WHEN queues[n] = queues[n - 1];
        queue := queues[n];
        admitted := lastcall_admit(me, queue, types[n : n - 1 + cardinality(array_positions(queues, queue))],
            wanted[n], after_tenants[n], room, suspect_allowed);
        room := admitted.room;
        suspect_allowed := admitted.suspect_allowed;
        chosen := chosen || admitted.chosen;
        deferred := deferred || admitted.deferred;
        wakers := wakers || admitted.wakers;
        rated := rated OR 'rate:' < ANY (admitted.used_keys COLLATE "C");
        status := admitted.after_tenant;
        RETURN NEXT;
    END LOOP;

    IF chosen IS NOT NULL OR deferred IS NOT NULL THEN
        RETURN QUERY
        SELECT t.kind, t.more, t.run_at, t.id, t.claim, t.status, t.queue, t.type, t.attempts, t.max_attempts,
            t.timeout_ms, t.suspect, CASE WHEN room_before - room < 32768 THEN t.payload END, t.headers,
            CASE WHEN room_before - room < 32768 THEN t.checkpoint END, t.row_place
        FROM lastcall_trade(me, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL,
            NULL, NULL, NULL, NULL, NULL, 0, false, chosen, deferred) t;
    END IF;
    IF rated THEN
        kind := 'rated';
        RETURN NEXT;
    END IF;

    IF wakers IS NOT NULL THEN
        woke := lastcall_wake(wakers) IS NOT NULL OR woke;
        PERFORM lastcall_forget(wakers);
    END IF;
    kind := 'ready';
    FOR queue, type IN SELECT * FROM lastcall_ready_lanes() LOOP
        RETURN NEXT;
        IF woke THEN
            PERFORM lastcall_announce(queue, type, true, now());
        END IF;
    END LOOP;
    timeout_ms := ceil(1000 * extract(epoch FROM (lastcall_alarm()).urgent - clock_timestamp()));
    IF timeout_ms IS NOT NULL THEN
        kind := 'alarm';
        RETURN NEXT;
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
BEGIN
    PERFORM lastcall_lock_keys();
    SELECT array_agg(d.id), array_agg(d.claim) INTO ids, claims FROM unnest(ids, claims) AS d(id, claim)
    WHERE (
        SELECT j.status = 'running' AND j.delivery = d.claim FROM lastcall_jobs j
        WHERE j.id BETWEEN d.id AND d.id ORDER BY j.id LIMIT 1) IS NOT TRUE;
    PERFORM lastcall_count_starts(ids, claims);
    PERFORM lastcall_free(lastcall_release(ids, claims));
    PERFORM lastcall_announce('', '', true, now());
END $$;
-- +goose StatementEnd

-- lastcall_keyed_fronts is lastcall_fronts for the jobs in lines: the lanes that have
-- turns, the alarm as a lane with no name, and the holds.
-- +goose StatementBegin
CREATE FUNCTION lastcall_keyed_fronts()
RETURNS TABLE (queue text, type text, id uuid, run_at timestamptz, status text, claim bigint, worker text,
    started_at timestamptz)
LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_hashjoin = off SET enable_mergejoin = off SET enable_sort = off SET enable_incremental_sort = off
AS $$
DECLARE
    none uuid := '00000000-0000-0000-0000-000000000000';
BEGIN
    RETURN QUERY
    SELECT l.queue, l.type, none, now(), 'pending', 0::bigint, NULL, NULL::timestamptz FROM lastcall_ready_lanes() l
    UNION ALL
    SELECT '', '', none, a.urgent, 'pending', 0, NULL, NULL FROM lastcall_alarm() a WHERE a.urgent IS NOT NULL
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
BEGIN
    UPDATE lastcall_turns SET queue = '', type = '', tenant = '' WHERE ctid = ANY (ARRAY(
        SELECT unheld.ctid FROM lastcall_ready_lanes() l, LATERAL (
            SELECT t.ctid AS place, t.line FROM lastcall_turns t WHERE t.queue = l.queue AND t.type = l.type
            ORDER BY t.tenant, t.run_at LIMIT 10000) t,
        LATERAL (SELECT u.ctid FROM lastcall_turns u WHERE u.ctid = t.place AND (
            SELECT true FROM lastcall_jobs j WHERE j.line BETWEEN t.line AND t.line AND j.keyed AND j.finished_at IS NULL
            ORDER BY j.line LIMIT 1) IS NULL FOR UPDATE SKIP LOCKED) unheld
        WHERE l.queue <> ''));
END $$;
-- +goose StatementEnd

-- lastcall_is_held reports whether a line's due jobs wait for something other than a slot.
-- While any turn is yet to be sorted, that may have changed.
-- +goose StatementBegin
CREATE FUNCTION lastcall_is_held(of_line uuid, in_order boolean) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT true FROM lastcall_waits w
        WHERE w.line BETWEEN of_line AND of_line AND w.key <> 'lock' AND (w.key <> 'time' OR in_order AND w.until > now())
        ORDER BY w.line LIMIT 1) IS NOT NULL
    AND (SELECT true FROM lastcall_turns t WHERE t.queue <= '' ORDER BY t.queue LIMIT 1) IS NULL;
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
    WHERE k.used >= n.maximum LIMIT 1;
    RETURN CASE WHEN FOUND THEN format('room in %s, which has %s in use', full_key.key, full_key.used) END;
END $$;
-- +goose StatementEnd
