-- $1 worker, $2 its queues, $3 and $4 its claims. It returns those that it has lost.
-- One row vouches for them all, as a write to a job's row would break its
-- handler's serializable transaction.
WITH seen AS (
    INSERT INTO lastcall_workers (id, seen_at, queues, held) VALUES ($1, now(), $2, $3)
    ON CONFLICT (id) DO UPDATE SET seen_at = now(), held = $3
)
SELECT held.id, held.claim FROM unnest($3::uuid[], $4::bigint[]) AS held(id, claim)
WHERE NOT coalesce((
    SELECT j.delivery = held.claim AND j.worker = $1 AND j.status IN ('running', 'completed')
    FROM lastcall_jobs j WHERE j.id = held.id), false)
