-- $1 the least ID that is too new, $2 the cutoff, $3 limit. A job finishes after
-- it is submitted, so the time in its ID bounds the search.
WITH workers AS (
    DELETE FROM lastcall_workers WHERE seen_at < now() - interval '1 hour'
), gone AS (
    DELETE FROM lastcall_jobs WHERE id = ANY (ARRAY(
        SELECT id FROM lastcall_jobs WHERE id < $1 AND finished_at < $2 ORDER BY id LIMIT $3 FOR UPDATE SKIP LOCKED))
    RETURNING 1
)
SELECT count(*) FROM gone
