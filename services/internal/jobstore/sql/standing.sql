-- How far a job has come, and what it waits for. The others write it as {standing}.
coalesce(CASE WHEN last_gather IS NOT NULL THEN lastcall_gathered(id, last_gather, run_at) END,
    (SELECT ARRAY[p.done, p.total] FROM lastcall_progress p WHERE p.job = id)) AS progress,
coalesce(CASE WHEN last_gather IS NOT NULL AND status = 'pending' THEN lastcall_awaited(id, last_gather, run_at) END,
    CASE WHEN keyed AND status = 'pending' THEN lastcall_holdup(id, line, ordinal, keys, maximums) END, '') AS waiting_for
