-- $1 id. It fails rather than wait for the row's lock.
UPDATE lastcall_jobs SET status = 'cancelled', queued_at = NULL, finished_at = coalesce(finished_at, now())
WHERE id = (SELECT id FROM lastcall_jobs WHERE id = $1 FOR NO KEY UPDATE NOWAIT) AND status <> 'completed'
RETURNING {columns}
