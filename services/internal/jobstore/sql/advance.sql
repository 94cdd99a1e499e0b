-- For tests. It brings each time that work waits for nearer by lastcall.step, and tells the workers.
DO $$
DECLARE
    step interval := current_setting('lastcall.step');
    gen integer := lastcall_lock_keys();
BEGIN
    -- A sleeper is due a little after its sleep ends. Two sleeps of an hour would not fit in two hours.
    UPDATE lastcall_jobs j SET run_at = s.wake_at FROM lastcall_steps s
    WHERE s.job = j.id AND j.status = 'pending' AND s.wake_at BETWEEN now() AND j.run_at;
    UPDATE lastcall_steps SET wake_at = wake_at - step WHERE wake_at IS NOT NULL;

    UPDATE lastcall_jobs SET run_at = run_at - step WHERE status = 'pending' AND run_at < lastcall_never();
    UPDATE lastcall_waits SET run_at = run_at - step, until = until - step;
    UPDATE lastcall_starts SET until = until - step;

    -- A worker would do this too, but until it had, the jobs would count as held and the app as idle.
    WHILE (lastcall_alarm(gen)).due <= now() LOOP
        PERFORM lastcall_free(gen, lastcall_ring(gen, now()));
    END LOOP;

    PERFORM lastcall_announce(queue, type, keyed, min(run_at)) FROM lastcall_jobs
    WHERE status = 'pending' AND run_at <= now() GROUP BY queue, type, keyed;
END $$
