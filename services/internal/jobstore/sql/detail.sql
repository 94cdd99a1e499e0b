-- $1 id.
SELECT {columns}, lastcall_state(status, run_at, attempts, now()) AS state, delivery,
    coalesce((SELECT c.name FROM lastcall_claimants c WHERE c.id = worker AND status = 'running'), '') AS instance
FROM lastcall_jobs WHERE id = $1
