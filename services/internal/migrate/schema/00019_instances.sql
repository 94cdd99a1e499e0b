-- What an instance tells with its heartbeat, for the console. Processes of schema 1 leave
-- these columns null.

-- +goose Up
ALTER TABLE lastcall_instances
    -- Its latest gap between two beats. Others that fell silent then may be alive too.
    ADD COLUMN away_from timestamptz,
    ADD COLUMN back_at timestamptz,
    -- The service that may go on draining the longest.
    ADD COLUMN draining json,
    -- The runs that it ended in each minute of its last hour. A minute is its Unix time.
    ADD COLUMN minutes bigint[],
    ADD COLUMN completed bigint[],
    ADD COLUMN will_retry bigint[],
    ADD COLUMN failed bigint[];
