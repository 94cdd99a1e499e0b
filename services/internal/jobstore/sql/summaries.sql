-- $1 ids, in the order wanted. A large payload is not fetched for its preview.
SELECT job.* FROM unnest($1::uuid[]) WITH ORDINALITY AS wanted(job_id, number), LATERAL (
    SELECT id, type, queue, status, lastcall_state(status, run_at, attempts, now()) AS state, delivery,
        attempts, max_attempts, last_error, created_at, run_at, started_at, finished_at,
        coalesce(tenant, '') AS tenant, keys, coalesce(parent::text, '') AS parent,
        CASE WHEN coalesce(payload_bytes, pg_column_size(payload)) <= 65536 THEN left(payload::text, 1200) END AS preview,
        {standing}
    FROM lastcall_jobs WHERE id = job_id OFFSET 0) job
ORDER BY wanted.number
