-- $1 worker, $2 the seconds of silence after which a worker is dead. After a
-- restart of Postgres, each has half of that to make itself heard.
SELECT * FROM (
    SELECT f.queue, f.type, f.keyed, f.id, f.claim, f.run_at,
        extract(epoch FROM least(f.run_at, now() + interval '1 hour') - now())::float8 AS due_in,
        CASE
            WHEN f.status = 'pending' THEN 'next'
            WHEN f.worker = $1 THEN 'mine'
            WHEN w.died THEN 'orphan'
            WHEN greatest(f.started_at, w.seen_at, pg_postmaster_start_time() - make_interval(secs => $2) / 2)
                < now() - make_interval(secs => $2) THEN 'lapsed'
        END AS kind
    FROM (SELECT *, false AS keyed FROM lastcall_fronts() UNION ALL SELECT *, true FROM lastcall_keyed_fronts()) f
    LEFT JOIN lastcall_workers w ON w.id = f.worker
) fronts WHERE kind IS NOT NULL
UNION ALL
SELECT '', '', false, '00000000-0000-0000-0000-000000000000', 0, now(), 0, 'tally' WHERE lastcall_needs_tally()
