-- +goose Up

-- A row is the lease on one singleton.
CREATE TABLE lastcall_singletons (
    name       text PRIMARY KEY,
    holder     text NOT NULL,   -- an instance
    term       bigint NOT NULL, -- rises each time that this holder starts the service
    expires_at timestamptz NOT NULL
);

-- Set when a parent has seen the process die, so that nobody waits out its silence.
ALTER TABLE lastcall_workers ADD COLUMN died boolean NOT NULL DEFAULT false;
ALTER TABLE lastcall_instances ADD COLUMN died boolean NOT NULL DEFAULT false;
