-- $1 limit. The next tick of one that is stuck is in the past, so those come first.
SELECT {schedule} FROM lastcall_stored_schedules
WHERE name = ANY (ARRAY(SELECT name FROM lastcall_stored_schedules ORDER BY next_tick LIMIT $1))
ORDER BY next_tick, name
