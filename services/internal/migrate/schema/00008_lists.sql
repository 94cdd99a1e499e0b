-- Listing and counting jobs. Why these are functions, and their settings, is told in 00002_claim.sql.

-- +goose Up

-- lastcall_groups returns each queue, type and stage that some job has, by one
-- step in the index for each.
-- +goose StatementBegin
CREATE FUNCTION lastcall_groups() RETURNS TABLE (queue text, type text, stage text) LANGUAGE plpgsql STABLE ROWS 10
SET plan_cache_mode = force_generic_plan SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_sort = off SET enable_incremental_sort = off
AS $$
DECLARE
    last_group bigint := -9223372036854775807;
BEGIN
    LOOP
        SELECT lastcall_group(j.queue, j.type, lastcall_stage(j.finished_at, j.setback)),
            j.queue, j.type, lastcall_stage(j.finished_at, j.setback)
        INTO last_group, queue, type, stage
        FROM lastcall_jobs j WHERE lastcall_group(j.queue, j.type, lastcall_stage(j.finished_at, j.setback)) > last_group
        ORDER BY 1 LIMIT 1;
        EXIT WHEN NOT FOUND;
        RETURN NEXT;
    END LOOP;
END $$;
-- +goose StatementEnd

-- lastcall_newest returns the IDs of the newest jobs of a group before an ID.
-- +goose StatementBegin
CREATE FUNCTION lastcall_newest(of_queue text, of_type text, of_stage text, of_status text, before uuid, most integer)
RETURNS SETOF uuid LANGUAGE plpgsql STABLE ROWS 50
SET plan_cache_mode = force_generic_plan SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_sort = off SET enable_incremental_sort = off
AS $$
DECLARE
    wanted bigint := lastcall_group(of_queue, of_type, of_stage);
BEGIN
    RETURN QUERY SELECT j.id FROM lastcall_jobs j
    WHERE (lastcall_group(j.queue, j.type, lastcall_stage(j.finished_at, j.setback)), j.id) < (wanted, before)
        AND lastcall_group(j.queue, j.type, lastcall_stage(j.finished_at, j.setback)) >= wanted
        AND of_status IN ('', j.status)
    ORDER BY lastcall_group(j.queue, j.type, lastcall_stage(j.finished_at, j.setback)) DESC, j.id DESC LIMIT most;
END $$;
-- +goose StatementEnd

-- lastcall_lane returns the first jobs of a lane that are due, or that are not. A
-- suspect that a claim has put off for a second counts as due. A due job that its keys
-- hold back has the status held, and so has a parked one.
-- +goose StatementBegin
CREATE FUNCTION lastcall_lane(of_queue text, of_type text, are_due boolean, most integer)
RETURNS TABLE (id uuid, status text, attempts integer, since timestamptz) LANGUAGE plpgsql STABLE ROWS 50
SET plan_cache_mode = force_generic_plan SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_sort = off SET enable_incremental_sort = off
AS $$
DECLARE
    after timestamptz := CASE WHEN are_due THEN '-infinity' ELSE now() END;
    until timestamptz := CASE WHEN are_due THEN now() + interval '1 second' ELSE 'infinity' END;
    gen integer := lastcall_generation();
BEGIN
    RETURN QUERY SELECT j.id,
        CASE WHEN j.keyed AND are_due AND j.status = 'pending' AND lastcall_is_held(gen, j.line, j.ordinal > 0)
            OR j.run_at = lastcall_never() THEN 'held' ELSE j.status END,
        j.attempts,
        CASE WHEN j.crashes >= 2 THEN j.started_at ELSE greatest(j.run_at, j.created_at) END
    FROM (
        -- A keyed job that runs may be anywhere in its lane.
        SELECT held.* FROM lastcall_holds h, LATERAL (
            SELECT * FROM lastcall_jobs j WHERE j.id BETWEEN h.job AND h.job ORDER BY j.id LIMIT 1) held
        WHERE are_due AND held.queue = of_queue AND held.type = of_type AND held.status = 'running' AND held.delivery = h.claim
        UNION ALL
        SELECT front.* FROM (VALUES (false), (true)) AS kind(keyed), LATERAL (
            SELECT * FROM lastcall_jobs j
            WHERE j.keyed = kind.keyed AND j.queue = of_queue AND j.type = of_type AND j.finished_at IS NULL
                AND j.run_at > after AND j.run_at <= until AND NOT (j.keyed AND j.status = 'running')
                AND are_due = (j.run_at <= now() OR j.crashes >= 2 AND j.run_at <= now() + interval '1 second')
            ORDER BY j.run_at, j.id LIMIT most) front
    ) j LIMIT most;
END $$;
-- +goose StatementEnd
