-- This is apart from the change to lastcall_jobs, as running processes lock the
-- two tables in either order, and one transaction on both could deadlock.

-- +goose Up
ALTER TABLE lastcall_workers
    ADD COLUMN queues text[] NOT NULL DEFAULT '{}',
    ADD COLUMN held uuid[],                               -- its jobs, at its last beat
    ADD COLUMN doubted_at timestamptz,                    -- when a new worker last found it silent
    ADD COLUMN doubted_for interval NOT NULL DEFAULT '0'; -- how long new workers have watched that silence
