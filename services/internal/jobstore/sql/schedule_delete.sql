-- $1 name, $2 whether to fail rather than wait for a lock.
DELETE FROM lastcall_stored_schedules
WHERE name = $1 AND (SELECT CASE WHEN $2 THEN set_config('lock_timeout', '2ms', true) ELSE '' END) IS NOT NULL
