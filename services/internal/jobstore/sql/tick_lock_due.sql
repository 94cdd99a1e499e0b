-- $1 type, $2 the present, $3 limit.
SELECT {schedule} FROM lastcall_stored_schedules WHERE type = $1 AND due_at <= $2
ORDER BY due_at LIMIT $3 FOR NO KEY UPDATE SKIP LOCKED
