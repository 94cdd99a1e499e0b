-- $1 id, $2 the batch's number, $3 the batch.
INSERT INTO lastcall_selected (action, pass, rank, job, tasks) VALUES ($1, 1, $2, $1, $3::json) ON CONFLICT DO NOTHING
