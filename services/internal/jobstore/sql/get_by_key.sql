SELECT fingerprint, {columns} FROM lastcall_jobs WHERE idempotency_key = $1
