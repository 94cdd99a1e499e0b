-- What each query that returns jobs selects. The others write it as {columns}.
id, type, queue, payload, status, attempts, max_attempts, last_error,
convert_to(coalesce(result::text, ''), 'UTF8') AS result,
convert_to(coalesce(checkpoint::text, ''), 'UTF8') AS checkpoint,
coalesce(idempotency_key, '') AS idempotency_key, created_at, run_at, started_at, finished_at,
coalesce(tenant, '') AS tenant, keys, coalesce(unique_key, '') AS unique_key,
coalesce(hook::text, '') AS failure_hook, coalesce(parent::text, '') AS parent,
coalesce(CASE WHEN last_gather IS NOT NULL THEN lastcall_gathered(id, last_gather, run_at) END,
    (SELECT ARRAY[p.done, p.total] FROM lastcall_progress p WHERE p.job = id)) AS progress,
coalesce(CASE WHEN last_gather IS NOT NULL AND status = 'pending' THEN lastcall_awaited(id, last_gather, run_at) END,
    CASE WHEN keyed AND status = 'pending' THEN lastcall_holdup(id, line, ordinal, keys, maximums) END, '') AS waiting_for
