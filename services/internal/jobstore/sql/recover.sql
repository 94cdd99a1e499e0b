-- $1 and $2 the claims of dead workers, $3 the crash that fails a job, $4 its error then,
-- $5 that of the other crashes. A run is taken to have ended when its worker was last heard.
WITH recovered AS (
    UPDATE lastcall_jobs SET attempts = attempts - 1, crashes = crashes + 1,
        status = CASE WHEN crashes + 1 < $3 THEN 'pending' ELSE 'failed' END,
        last_error = CASE WHEN crashes + 1 < $3 THEN last_error ELSE $4 END,
        finished_at = CASE WHEN crashes + 1 >= $3 THEN now() END
    WHERE id = ANY (ARRAY(
        SELECT j.id FROM lastcall_jobs j JOIN unnest($1::uuid[], $2::bigint[]) AS orphan(id, claim) ON j.id = orphan.id
        WHERE j.id = ANY ($1::uuid[]) AND j.delivery = orphan.claim AND j.status = 'running'
        FOR NO KEY UPDATE OF j SKIP LOCKED))
    RETURNING id, type, status, lastcall_keep_attempt(id, delivery, attempts + 1, worker, started_at,
        greatest(started_at, (SELECT w.seen_at FROM lastcall_workers w WHERE w.id = worker)),
        'crashed', CASE status WHEN 'failed' THEN $4 ELSE $5 END, '')
)
SELECT id, type, status FROM recovered
