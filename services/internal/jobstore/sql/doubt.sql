-- $1 and $2 the claims of silent workers, $3 how long a silence must have been watched. It returns
-- those whose silence has been. A gap between two looks counts for a second at most, as Postgres may
-- have been away. A beat begins the count anew.
WITH lapsed AS (
    SELECT c.id, c.claim, j.worker
    FROM unnest($1::uuid[], $2::bigint[]) AS c(id, claim) JOIN lastcall_jobs j ON j.id = c.id
    WHERE j.id = ANY ($1::uuid[]) AND j.delivery = c.claim AND j.worker IS NOT NULL
), doubted AS (
    INSERT INTO lastcall_workers AS w (id, seen_at, doubted_at)
    SELECT worker, now() - interval '10 minutes', now() FROM lapsed GROUP BY worker ORDER BY worker
    ON CONFLICT (id) DO UPDATE SET doubted_at = greatest(w.doubted_at, now()), doubted_for = CASE
        WHEN w.doubted_at > w.seen_at THEN w.doubted_for + least(greatest(now(), w.doubted_at) - w.doubted_at, '1 second')
        ELSE '0' END
    RETURNING id, doubted_for
)
SELECT l.id, l.claim FROM lapsed l JOIN doubted d ON d.id = l.worker WHERE d.doubted_for >= make_interval(secs => $3)
