-- What each query that returns jobs selects. The others write it as {columns}.
id, type, queue, payload, status, attempts, max_attempts, last_error,
convert_to(coalesce(result::text, ''), 'UTF8') AS result,
convert_to(coalesce(checkpoint::text, ''), 'UTF8') AS checkpoint,
coalesce(idempotency_key, '') AS idempotency_key, created_at, run_at, started_at, finished_at,
coalesce(tenant, '') AS tenant, keys, coalesce(unique_key, '') AS unique_key,
coalesce(hook::text, '') AS failure_hook, coalesce(parent::text, '') AS parent,
{standing}
