-- $1 ids.
SELECT id, payload, checkpoint FROM lastcall_jobs WHERE id = ANY ($1::uuid[])
