INSERT INTO lastcall_actions (id, verb, tasks, subject, filter) VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING
