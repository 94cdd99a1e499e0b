-- +goose Up
CREATE TABLE lastcall_jobs (
    id              uuid PRIMARY KEY, -- version 7: in order of submission
    type            text COLLATE "C" NOT NULL,
    queue           text COLLATE "C" NOT NULL,
    payload         json NOT NULL,
    headers         json,
    status          text COLLATE "C" NOT NULL DEFAULT 'pending',
    attempts        integer NOT NULL DEFAULT 0,
    max_attempts    integer NOT NULL,
    crashes         integer NOT NULL DEFAULT 0,
    timeout_ms      bigint NOT NULL,
    last_error      text NOT NULL DEFAULT '',
    result          json,
    checkpoint      json,
    idempotency_key text,
    fingerprint     text,
    created_at      timestamptz NOT NULL DEFAULT now(),
    run_at          timestamptz NOT NULL,
    started_at      timestamptz,
    finished_at     timestamptz,
    delivery        bigint NOT NULL DEFAULT 0,  -- how often it has been sent to Redis
    queued_at       timestamptz,                -- set while a delivery is out and unclaimed
    worker          text,                       -- who claimed the last delivery
    CONSTRAINT lastcall_jobs_times_fit_status CHECK (CASE
        WHEN status = 'pending' THEN finished_at IS NULL
        WHEN status = 'running' THEN finished_at IS NULL AND queued_at IS NULL
        ELSE finished_at IS NOT NULL AND queued_at IS NULL AND status IN ('completed', 'failed', 'cancelled') END)
) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_analyze_scale_factor = 0.02);
CREATE INDEX lastcall_jobs_by_status ON lastcall_jobs (status, id);
CREATE INDEX lastcall_jobs_by_type ON lastcall_jobs (type, id);
CREATE INDEX lastcall_jobs_by_queue ON lastcall_jobs (queue, id);
-- "Pending" is spelled so that stale statistics cannot send a dispatcher to the index by status.
CREATE INDEX lastcall_jobs_waiting ON lastcall_jobs (run_at) WHERE status <> 'running' AND finished_at IS NULL AND queued_at IS NULL;
CREATE INDEX lastcall_jobs_queued ON lastcall_jobs (queued_at, id) WHERE queued_at IS NOT NULL;
CREATE UNIQUE INDEX lastcall_jobs_by_key ON lastcall_jobs (idempotency_key) WHERE idempotency_key IS NOT NULL;

-- One worker's outcomes and claims, in one call. It is a function so that its
-- plans are kept, which prepared statements cannot do behind PgBouncer. The
-- settings leave one plan, by primary key, however small the table was then.
-- +goose StatementBegin
CREATE FUNCTION lastcall_step(
    me text, claim_ids uuid[], claim_deliveries bigint[],
    ids uuid[], deliveries bigint[], statuses text[], refunds boolean[], delays_ms bigint[], errors text[], results text[], checkpoints text[]
) RETURNS TABLE (id uuid, delivery bigint, attempts integer, max_attempts integer, timeout_ms bigint, payload json, headers json, checkpoint json)
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off
AS $$
BEGIN
    IF ids IS NOT NULL THEN
        UPDATE lastcall_jobs j SET status = o.status, attempts = j.attempts - o.refund::int, crashes = 0,
            last_error = coalesce(nullif(o.error, ''), j.last_error),
            result = nullif(o.result, '')::json,
            checkpoint = CASE WHEN o.status <> 'completed' THEN coalesce(nullif(o.checkpoint, '')::json, j.checkpoint) END,
            run_at = CASE WHEN o.status = 'pending' THEN now() + o.delay_ms * interval '1 ms' ELSE j.run_at END,
            finished_at = CASE WHEN o.status <> 'pending' THEN now() END
        FROM unnest(ids, deliveries, statuses, refunds, delays_ms, errors, results, checkpoints)
            AS o(id, delivery, status, refund, delay_ms, error, result, checkpoint)
        WHERE j.id = o.id AND j.delivery = o.delivery AND CASE j.status WHEN 'running' THEN j.worker = me END;
    END IF;
    IF claim_ids IS NOT NULL THEN
        -- A claim that is repeated, after a lost reply, spends no second attempt.
        RETURN QUERY UPDATE lastcall_jobs j SET status = 'running', worker = me, queued_at = NULL, started_at = now(),
            attempts = j.attempts + (j.status = 'pending')::int
        FROM unnest(claim_ids, claim_deliveries) AS c(id, delivery)
        WHERE j.id = c.id AND j.delivery = c.delivery
            AND CASE j.status WHEN 'pending' THEN j.queued_at IS NOT NULL WHEN 'running' THEN j.worker = me END
        RETURNING j.id, j.delivery, j.attempts, j.max_attempts, j.timeout_ms, j.payload, j.headers, j.checkpoint;
    END IF;
END $$;
-- +goose StatementEnd

-- The workers that have been running jobs lately.
CREATE TABLE lastcall_workers (
    id      text PRIMARY KEY,
    seen_at timestamptz NOT NULL
);

CREATE TABLE lastcall_schedules (
    name      text PRIMARY KEY,
    spec      text NOT NULL,
    last_tick timestamptz NOT NULL
);

CREATE TABLE lastcall_instances (
    id         text PRIMARY KEY,
    name       text NOT NULL,
    version    text NOT NULL,
    services   text[] NOT NULL,
    started_at timestamptz NOT NULL,
    seen_at    timestamptz NOT NULL,
    shutdown   json -- the report; none if it still runs, or died
);
CREATE INDEX lastcall_instances_by_time ON lastcall_instances (seen_at);
