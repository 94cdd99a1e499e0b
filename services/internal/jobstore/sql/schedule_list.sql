-- $1 prefix, $2 the name to begin after, $3 limit.
SELECT {schedule} FROM lastcall_stored_schedules
WHERE name >= $1 AND name < $1 || chr(1114111) AND name > $2 ORDER BY name LIMIT $3
