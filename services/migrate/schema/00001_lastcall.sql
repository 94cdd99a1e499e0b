-- +goose Up
CREATE TABLE lastcall_jobs (
    id              uuid PRIMARY KEY, -- version 7: in order of submission
    type            text NOT NULL,
    queue           text NOT NULL,
    payload         json NOT NULL,
    headers         json,
    status          text NOT NULL DEFAULT 'pending',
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
    delivery        integer NOT NULL DEFAULT 0, -- how often it has been sent to Redis
    queued_at       timestamptz,                -- set while a delivery is out and unclaimed
    worker          text                        -- who claimed the last delivery
);
CREATE INDEX lastcall_jobs_by_status ON lastcall_jobs (status, id);
CREATE INDEX lastcall_jobs_by_type ON lastcall_jobs (type, id);
CREATE INDEX lastcall_jobs_by_queue ON lastcall_jobs (queue, id);
CREATE INDEX lastcall_jobs_waiting ON lastcall_jobs (run_at) WHERE status = 'pending' AND queued_at IS NULL;
CREATE INDEX lastcall_jobs_queued ON lastcall_jobs (id) WHERE queued_at IS NOT NULL;
CREATE UNIQUE INDEX lastcall_jobs_by_key ON lastcall_jobs (idempotency_key) WHERE idempotency_key IS NOT NULL;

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
    services   text NOT NULL,
    started_at timestamptz NOT NULL,
    seen_at    timestamptz NOT NULL,
    shutdown   json -- the report; none if it still runs, or died
);
CREATE INDEX lastcall_instances_by_time ON lastcall_instances (seen_at);
