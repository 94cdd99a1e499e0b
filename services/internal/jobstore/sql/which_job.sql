-- $1 id. It fails rather than wait for the row's lock.
id = $1 FOR NO KEY UPDATE NOWAIT
