-- $1 the driver, $2 the seconds of silence after which another's action is taken over.
UPDATE lastcall_actions SET driver = $1, driven_at = now() WHERE id = (
    SELECT id FROM lastcall_actions
    WHERE phase = 'underway' AND (driver IS NULL OR driven_at < now() - make_interval(secs => $2))
    ORDER BY created_at LIMIT 1 FOR UPDATE SKIP LOCKED)
RETURNING {action_columns}
