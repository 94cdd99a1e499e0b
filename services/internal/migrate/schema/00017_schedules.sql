-- A schedule that a program declares has a row in lastcall_schedules, which says only how
-- far it has come. Processes of schema 1 share those rows. One that is put at run time is
-- stored whole, in a table that they never read.

-- +goose Up
ALTER TABLE lastcall_schedules ADD COLUMN last_job uuid;

CREATE TABLE lastcall_stored_schedules (
    name       text COLLATE "C" PRIMARY KEY,
    spec       text NOT NULL,
    zone       text NOT NULL,
    type       text COLLATE "C" NOT NULL,
    payload    json NOT NULL,
    options    json NOT NULL,           -- only what overrides the defaults of the type
    catch_up   integer NOT NULL,
    no_overlap boolean NOT NULL,
    last_tick  timestamptz NOT NULL,    -- no tick up to this time fires any more
    last_job   uuid,
    next_tick  timestamptz NOT NULL,
    due_at     timestamptz NOT NULL,    -- next_tick, or the next try if that could not fire
    problem    text NOT NULL DEFAULT '' -- why it could not
) WITH (autovacuum_vacuum_scale_factor = 0.02);
-- A worker reads only the types that it has, so the others are never in its way.
CREATE INDEX lastcall_stored_schedules_due ON lastcall_stored_schedules (type, due_at);

-- Package apptest moves time on by bringing stored times nearer. A calendar cannot be
-- moved that way, so schedules add this to their clock. Outside a test it has no row.
CREATE TABLE lastcall_test_clock (
    id    boolean PRIMARY KEY DEFAULT true CHECK (id),
    ahead interval NOT NULL
);

CREATE FUNCTION lastcall_clock_ahead() RETURNS interval LANGUAGE sql STABLE
    AS $$ SELECT coalesce((SELECT ahead FROM lastcall_test_clock), '0') $$;
