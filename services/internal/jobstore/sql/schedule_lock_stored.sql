SELECT {schedule} FROM lastcall_stored_schedules WHERE name = $1 FOR NO KEY UPDATE
