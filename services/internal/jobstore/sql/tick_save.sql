UPDATE lastcall_stored_schedules s
SET last_tick = n.last_tick, last_job = nullif(n.last_job, '')::uuid, next_tick = n.next_tick, due_at = n.due_at,
    problem = n.problem
FROM unnest($1::text[], $2::timestamptz[], $3::text[], $4::timestamptz[], $5::timestamptz[], $6::text[])
    AS n(name, last_tick, last_job, next_tick, due_at, problem)
WHERE s.name = n.name
