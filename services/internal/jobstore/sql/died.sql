-- $1 worker. A notification that names no lane has the others survey at once.
WITH marked AS (
    INSERT INTO lastcall_workers (id, seen_at, died) VALUES ($1, now(), true)
    ON CONFLICT (id) DO UPDATE SET died = true
)
SELECT pg_notify('lastcall_jobs', '')
