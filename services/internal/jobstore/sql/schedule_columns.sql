-- What each query that returns stored schedules selects. The others write it as {schedule}.
name, spec, zone, type, payload, options, catch_up, no_overlap, last_tick, coalesce(last_job::text, '') AS last_job,
next_tick, due_at,
CASE WHEN problem = '' AND next_tick < (SELECT statement_timestamp() + lastcall_clock_ahead() - interval '1 minute')
    THEN 'it is late: no worker that has its type is up, or a transaction holds it back'
    ELSE problem END AS problem
