-- $1 and $2 the claims of dead workers, $3 the crash that fails a job, $4 its error then,
-- $5 that of the other crashes. A run is taken to have ended when its worker was last heard.
-- One that stored a step has made progress, which clears its job of the crashes before.
WITH orphans AS (
    SELECT j.id AS job,
        CASE WHEN EXISTS (SELECT FROM lastcall_steps s WHERE s.job = j.id AND s.claim = j.delivery)
            THEN 1 ELSE j.crashes + 1 END AS deaths
    FROM lastcall_jobs j JOIN unnest($1::uuid[], $2::bigint[]) AS orphan(id, claim) ON j.id = orphan.id
    WHERE j.id = ANY ($1::uuid[]) AND j.delivery = orphan.claim AND j.status = 'running'
    FOR NO KEY UPDATE OF j SKIP LOCKED
), recovered AS (
    UPDATE lastcall_jobs SET attempts = attempts - 1, crashes = deaths,
        status = CASE WHEN deaths < $3 THEN 'pending' ELSE 'failed' END,
        last_error = CASE WHEN deaths < $3 THEN last_error ELSE $4 END,
        finished_at = CASE WHEN deaths >= $3 THEN now() END
    FROM orphans WHERE id = job AND id = ANY ($1::uuid[])
    RETURNING id, type, status, lastcall_keep_attempt(id, delivery, attempts + 1, worker, started_at,
        greatest(started_at, (SELECT w.seen_at FROM lastcall_workers w WHERE w.id = worker)),
        'crashed', CASE status WHEN 'failed' THEN $4 ELSE $5 END, '')
)
SELECT id, type, status FROM recovered
