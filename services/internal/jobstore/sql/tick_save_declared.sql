UPDATE lastcall_schedules SET last_tick = $2, last_job = nullif($3, '')::uuid WHERE name = $1
