-- $9 is the present, $10 the first tick after it, and $11 whether to fail rather than wait for a lock.
-- A schedule whose times stay the same keeps its place, and with that a tick that is due.
INSERT INTO lastcall_stored_schedules AS s
    (name, spec, zone, type, payload, options, catch_up, no_overlap, last_tick, next_tick, due_at)
SELECT $1, $2, $3, $4, $5::text::json, $6::text::json, $7, $8, $9, $10::timestamptz, $10::timestamptz
WHERE (SELECT CASE WHEN $11 THEN set_config('lock_timeout', '2ms', true) ELSE '' END) IS NOT NULL
ON CONFLICT (name) DO UPDATE SET
    spec = excluded.spec, zone = excluded.zone, type = excluded.type, payload = excluded.payload,
    options = excluded.options, catch_up = excluded.catch_up, no_overlap = excluded.no_overlap, problem = '',
    (last_tick, next_tick, due_at) = (
        SELECT CASE WHEN same THEN s.last_tick ELSE greatest(s.last_tick, excluded.last_tick) END, next, next
        FROM (SELECT s.spec = excluded.spec AND s.zone = excluded.zone AS same) times,
            LATERAL (SELECT CASE WHEN same THEN s.next_tick ELSE excluded.next_tick END AS next) tick)
