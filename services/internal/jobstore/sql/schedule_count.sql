SELECT count(*) AS stored, count(*) FILTER (WHERE problem <> '') AS stuck
FROM (SELECT {schedule} FROM lastcall_stored_schedules) schedules
