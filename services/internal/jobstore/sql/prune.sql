-- $1 the least ID that is too new, $2 the cutoff, $3 limit, $4 the ID to begin after. A job finishes
-- after it is submitted, so the time in its ID bounds the search. A failed job stays while it holds
-- others back, or its hook is yet to succeed. A child stays while its parent may run again.
WITH workers AS (
    DELETE FROM lastcall_workers WHERE seen_at < now() - interval '1 hour'
), claimants AS (
    DELETE FROM lastcall_claimants WHERE seen_at < $2::timestamptz - interval '30 days'
), gone AS (
    DELETE FROM lastcall_jobs WHERE id = ANY (ARRAY(
        SELECT id FROM lastcall_jobs j WHERE id > $4 AND id < $1 AND finished_at < $2
            AND NOT (ordinal > 0 AND status = 'failed' AND EXISTS (
                SELECT FROM lastcall_jobs behind
                WHERE behind.keyed AND behind.finished_at IS NULL AND behind.line = j.line AND behind.ordinal > j.ordinal))
            AND (hook IS NULL OR NOT coalesce((
                SELECT h.status IN ('pending', 'running', 'failed') FROM lastcall_jobs h WHERE h.id = j.hook), false))
            AND (parent IS NULL OR coalesce((SELECT p.status = 'completed' FROM lastcall_jobs p WHERE p.id = j.parent), true))
        ORDER BY id LIMIT $3 FOR UPDATE SKIP LOCKED))
    RETURNING id
)
SELECT count(*), coalesce(max(id::text COLLATE "C"), '') FROM gone
