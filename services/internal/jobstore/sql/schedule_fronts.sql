-- When each type's first stored schedule is due. It reads one entry of the index for each type.
WITH RECURSIVE fronts AS (
    (SELECT type, due_at FROM lastcall_stored_schedules ORDER BY type, due_at LIMIT 1)
    UNION ALL
    SELECT next.* FROM fronts f, LATERAL (
        SELECT type, due_at FROM lastcall_stored_schedules s WHERE s.type > f.type ORDER BY type, due_at LIMIT 1) next
)
SELECT type, due_at, (SELECT statement_timestamp() + lastcall_clock_ahead()) AS now FROM fronts
