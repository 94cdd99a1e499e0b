-- $1 ids, $2 claims, $3 done, $4 totals. It does not wait for the disk.
INSERT INTO lastcall_progress (job, done, total)
SELECT p.id, p.done, p.total
FROM unnest($1::uuid[], $2::bigint[], $3::bigint[], $4::bigint[]) AS p(id, claim, done, total)
WHERE (SELECT lastcall_may_write(p.claim, j.delivery, j.status) FROM lastcall_jobs j WHERE j.id = p.id)
    AND (SELECT set_config('synchronous_commit', 'off', true)) IS NOT NULL
ON CONFLICT (job) DO UPDATE SET done = excluded.done, total = excluded.total
