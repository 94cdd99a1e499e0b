-- This is apart from the change to lastcall_jobs, as running processes lock the
-- two tables in either order, and one transaction on both could deadlock.

-- +goose Up
ALTER TABLE lastcall_workers ADD COLUMN queues text[] NOT NULL DEFAULT '{}';
