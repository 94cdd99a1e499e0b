-- Finding the lines whose turn it is, and reading their fronts. 00005_keys.sql has the terms.

-- +goose Up

-- lastcall_ready_lanes returns each queue and type that has a turn.
-- +goose StatementBegin
CREATE FUNCTION lastcall_ready_lanes(gen integer) RETURNS lastcall_lane_name[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    lane lastcall_lane_name;
    lanes lastcall_lane_name[];
BEGIN
    SELECT t.queue, t.type INTO lane FROM lastcall_turns t WHERE t.generation = gen
    ORDER BY t.queue DESC, t.type DESC LIMIT 1;
    WHILE FOUND LOOP
        lanes := lanes || lane;
        SELECT t.queue, t.type INTO lane FROM lastcall_turns t
        WHERE t.generation = gen AND (t.queue, t.type) < (lane.queue, lane.type) ORDER BY t.queue DESC, t.type DESC LIMIT 1;
    END LOOP;
    RETURN lanes;
END $$;
-- +goose StatementEnd

-- lastcall_has_open_turn reports whether there is a turn for any worker to look at.
-- +goose StatementBegin
CREATE FUNCTION lastcall_has_open_turn(gen integer) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM FROM lastcall_turns t WHERE t.generation = gen AND t.queue <= '' ORDER BY t.queue LIMIT 1;
    RETURN FOUND;
END $$;
-- +goose StatementEnd

-- lastcall_next_tenants returns the tenants that have a turn, going round from after one.
-- +goose StatementBegin
CREATE FUNCTION lastcall_next_tenants(gen integer, of_queue text, of_types text[], after text, most integer)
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
                        WHERE (t.generation, t.queue, t.type) = (gen, of_queue, y.type) AND t.tenant > later.tenant
                        ORDER BY t.tenant LIMIT 1
                    ), step + 1
                    FROM later WHERE tenant IS NOT NULL
                ), earlier AS (
                    (SELECT t.tenant FROM lastcall_turns t
                    WHERE (t.generation, t.queue, t.type) = (gen, of_queue, y.type) AND t.tenant <= after
                    ORDER BY t.tenant LIMIT 1)
                    UNION ALL
                    SELECT (
                        SELECT t.tenant FROM lastcall_turns t
                        WHERE (t.generation, t.queue, t.type) = (gen, of_queue, y.type) AND t.tenant > earlier.tenant
                            AND t.tenant <= after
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

-- lastcall_take_turns removes the oldest turns of each tenant, enough for so many slots,
-- and the waits of their lines. It returns them all, and the keys that woke any.
--
-- A line that was waiting may have a turn for each of a million jobs. Those are cleared
-- in bulk, so that they do not stand in the way of the tenant's other lines. So are those of
-- long lines once one comes up twice, as each such turn would leave a slot empty.
-- +goose StatementBegin
CREATE FUNCTION lastcall_take_turns(
    gen integer, of_queue text, of_types text[], tenants text[], each_tenant integer,
    OUT turns lastcall_turns[], OUT wakers text[]
) LANGUAGE plpgsql AS $$
DECLARE
    lines uuid[];
    has_repeats boolean;
    waited lastcall_turns[];
    crowded lastcall_turns[];
BEGIN
    WITH oldest AS (
        DELETE FROM lastcall_turns t WHERE ctid = ANY (ARRAY(
            SELECT o.ctid FROM unnest(tenants) AS n(tenant), LATERAL (
                SELECT t.ctid, sum(t.slots) OVER (ORDER BY t.run_at ROWS UNBOUNDED PRECEDING) - t.slots AS slots_before
                FROM unnest(of_types) AS y(type), LATERAL (
                    SELECT t.ctid, t.run_at, t.slots FROM lastcall_turns t
                    WHERE (t.generation, t.queue, t.type, t.tenant) = (gen, of_queue, y.type, n.tenant)
                    ORDER BY t.run_at LIMIT each_tenant) t) o
            WHERE o.slots_before < each_tenant))
        RETURNING t AS turn, line, woken_by, slots
    )
    SELECT array_agg(turn), array_agg(line), array_agg(woken_by) FILTER (WHERE woken_by IS NOT NULL),
        count(DISTINCT line) FILTER (WHERE slots > 1) < count(*) FILTER (WHERE slots > 1)
    INTO turns, lines, wakers, has_repeats FROM oldest;

    WITH ended AS (
        DELETE FROM lastcall_waits w WHERE w.line = ANY (lines) AND w.generation = gen AND w.key <> 'lock'
        RETURNING (line, job, run_at, queue, type, tenant, maximum, NULL, gen, 1)::lastcall_turns AS turn
    )
    SELECT array_agg(turn) INTO waited FROM ended;
    turns := turns || waited;
    crowded := CASE WHEN has_repeats THEN turns ELSE waited END;
    IF crowded IS NULL THEN
        RETURN;
    END IF;

    WITH repeats AS (
        DELETE FROM lastcall_turns t WHERE ctid = ANY (ARRAY(
            SELECT t.ctid FROM (SELECT DISTINCT type, tenant FROM unnest(crowded) WHERE queue = of_queue) w, LATERAL (
                SELECT t.ctid, t.line FROM lastcall_turns t
                WHERE (t.generation, t.queue, t.type, t.tenant) = (gen, of_queue, w.type, w.tenant)
                ORDER BY t.run_at LIMIT 2000 / cardinality(tenants)) t
            WHERE t.line IN (SELECT line FROM unnest(crowded))))
        RETURNING t AS turn, woken_by
    )
    SELECT turns || array_agg(turn), wakers || array_agg(woken_by) FILTER (WHERE woken_by IS NOT NULL)
    INTO turns, wakers FROM repeats;
END $$;
-- +goose StatementEnd

-- A front is one of the first jobs of a line.
CREATE TYPE lastcall_front AS (
    tenant_number integer, -- in the round, from 1
    line_quota integer,    -- how many jobs of its line may start
    place tid, line uuid, id uuid, run_at timestamptz, claim bigint, bytes integer,
    failed boolean, in_order boolean, suspect boolean, queue text, type text, tenant text, keys text[], maximums integer[]
);

-- lastcall_tenant_quota shares the slots evenly. The first tenants get what is left over.
CREATE FUNCTION lastcall_tenant_quota(slots integer, tenants integer, number integer) RETURNS integer
LANGUAGE sql IMMUTABLE AS $$ SELECT greatest(1, (slots + tenants - number) / tenants) $$;

-- lastcall_line_fronts reads each line from its foremost turn: the favoured tenants' lines
-- first, and a tenant's oldest first. The lines of a tenant share its quota. It returns one
-- job more than a line's own, at which the line will stop.
-- +goose StatementBegin
CREATE FUNCTION lastcall_line_fronts(turns lastcall_turns[], tenants text[], favoured text[], slots integer)
RETURNS lastcall_front[] LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(
        WITH foremost AS (
            SELECT DISTINCT ON (line) line, job, run_at, maximum, tenant <> ALL (favoured) AS comes_later,
                coalesce(array_position(tenants, tenant), 1) AS number -- an order may have other tenants' jobs
            FROM unnest(turns) ORDER BY line, run_at, job
        ), lines AS (
            SELECT line, job, run_at, number, least(maximum, ceil(
                lastcall_tenant_quota(slots, cardinality(tenants), number)::real / count(*) OVER its_lines)::integer) AS quota
            FROM foremost
            WINDOW its_lines AS (PARTITION BY comes_later, number ORDER BY run_at, job
                ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)
            ORDER BY comes_later, number, run_at, job OFFSET 0
        )
        SELECT j.front FROM lines l, LATERAL (
            SELECT (l.number, l.quota, j.ctid, j.line, j.id, j.run_at, j.delivery + 1,
                j.payload_bytes + coalesce(octet_length(j.checkpoint::text), 0),
                j.status = 'failed', j.ordinal > 0, j.crashes >= 2, j.queue, j.type, coalesce(j.tenant, ''),
                coalesce(j.keys, '{}'), j.maximums)::lastcall_front AS front
            FROM lastcall_jobs j
            WHERE (j.line, j.ordinal, j.run_at, j.id) >= (l.line, 0, l.run_at, l.job) AND j.line <= l.line
                AND j.keyed AND (j.finished_at IS NULL OR j.ordinal > 0 AND j.setback = 'failed') AND j.status <> 'running'
            ORDER BY j.line, j.ordinal, j.run_at, j.id LIMIT l.quota + 1) j);
END $$;
-- +goose StatementEnd
