-- $1 id. It fails rather than wait for the row's lock.
SELECT {columns} FROM lastcall_cancel(ARRAY(SELECT id FROM lastcall_jobs WHERE id = $1 FOR NO KEY UPDATE NOWAIT))
