-- $1 name; $2 spec and zone, and $3 the present, in case no worker has seen it yet.
INSERT INTO lastcall_schedules AS s (name, spec, last_tick) VALUES ($1, $2, $3)
ON CONFLICT (name) DO UPDATE SET spec = s.spec
RETURNING last_tick, coalesce(last_job::text, '') AS last_job
