-- $1 id, $2 the state or status that it must have, $3 its claim or NULL. It fails rather than wait for the row's lock.
id = $1 AND $2 IN (status, lastcall_state(status, run_at, attempts, now())) AND delivery = coalesce($3, delivery)
FOR NO KEY UPDATE NOWAIT
