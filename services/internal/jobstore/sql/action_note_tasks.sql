-- $1 id, $2 the batch's number, $3 how many were done, $4 the IDs of the others.
UPDATE lastcall_actions SET rank = $2, done = done + $3, changed = changed + coalesce(cardinality($4::text[]), 0),
    skipped_ids = (skipped_ids || $4::text[])[:20]
WHERE id = $1 AND rank < $2
