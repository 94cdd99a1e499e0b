-- $1 idempotency keys, $2 unique keys.
SELECT coalesce(fingerprint, '') AS fingerprint, {columns} FROM lastcall_jobs
WHERE idempotency_key = ANY ($1) OR unique_key = ANY ($2)
