-- For tests. $1 is when the workers were last seen idle, and $2 the most microseconds to return.
-- It returns how many there are until a job or a rate's place is due, or 0 if anything has
-- come due by itself since $1.
SELECT greatest(0, ceil(extract(epoch FROM least(
    now() + $2::bigint * interval '1 microsecond',
    (SELECT min(run_at) FROM lastcall_jobs WHERE status = 'pending' AND run_at > $1),
    (SELECT min(wake_at) FROM lastcall_steps WHERE wake_at > $1),
    (SELECT min(started_at) FROM lastcall_jobs WHERE status = 'running' OR started_at > $1),
    (SELECT min(until) FROM lastcall_starts s WHERE generation = lastcall_generation()
        AND EXISTS (SELECT FROM lastcall_waits w WHERE w.generation = s.generation AND w.key = s.key))
) - now()) * 1000000))::bigint
