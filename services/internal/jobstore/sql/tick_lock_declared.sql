-- $1 name, $2 spec and zone, $3 the present. A new or changed schedule counts from then.
-- Processes of schema 1 run the same upsert, so each tick goes to one replica of either kind.
INSERT INTO lastcall_schedules AS s (name, spec, last_tick) VALUES ($1, $2, $3)
ON CONFLICT (name) DO UPDATE SET spec = $2,
    last_tick = CASE WHEN s.spec = $2 THEN s.last_tick ELSE greatest(s.last_tick, $3::timestamptz - interval '2 seconds') END
RETURNING last_tick, coalesce(last_job::text, '') AS last_job
