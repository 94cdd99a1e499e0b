UPDATE lastcall_stored_schedules SET last_job = $2 WHERE name = $1
