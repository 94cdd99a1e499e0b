-- $1 worker. A notification that names no lane has the others survey at once. A job that was
-- cancelled under it and then retried is due within 20 s, and need wait for that run no longer.
WITH marked AS (
    INSERT INTO lastcall_workers (id, seen_at, died) VALUES ($1, now(), true)
    ON CONFLICT (id) DO UPDATE SET died = true
)
SELECT pg_notify('lastcall_jobs', ''), count(lastcall_end_cancelled_run(retried.id, retried.delivery)::text)
FROM lastcall_groups() g, (VALUES (false), (true)) AS kind(keyed), LATERAL (
    SELECT j.id, j.delivery FROM lastcall_jobs j
    WHERE j.keyed = kind.keyed AND j.queue = g.queue AND j.type = g.type AND j.finished_at IS NULL
        AND j.run_at > now() AND j.run_at <= now() + interval '20 seconds'
        AND j.run_at = j.run_ends_by AND j.worker = $1
    OFFSET 0) retried
WHERE g.stage = 'unfinished'
