-- $1 id, $2 the driver, or empty for any. It is too late after the time in action_columns.sql.
UPDATE lastcall_actions SET phase = 'underway', driver = nullif($2, '')::uuid, driven_at = now()
WHERE id = $1 AND phase = 'proposed' AND created_at >= now() - interval '15 minutes'
