-- $1 id. A job that has not run gives one row with no outcome.
SELECT coalesce(a.claim, 0) AS run, coalesce(a.number, 0) AS number, coalesce(a.instance, '') AS instance,
    a.started_at, a.ended_at, coalesce(a.outcome, '') AS outcome, coalesce(a.error, '') AS error,
    coalesce(a.stack, '') AS stack
FROM lastcall_jobs j LEFT JOIN LATERAL (
    SELECT claim, number, instance, started_at, ended_at, outcome, error, stack FROM lastcall_attempts WHERE job = j.id
    UNION ALL
    SELECT j.delivery, j.attempts, (SELECT name FROM lastcall_claimants WHERE id = j.worker),
        j.started_at, j.finished_at, j.status, '', ''
    WHERE j.status IN ('running', 'completed')
) a ON true
WHERE j.id = $1 ORDER BY a.claim
