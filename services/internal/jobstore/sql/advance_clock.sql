-- For tests. $1 is microseconds. It leaves them in a setting for advance.sql, which can take no argument.
INSERT INTO lastcall_test_clock AS c (ahead)
VALUES (set_config('lastcall.step', ($1::bigint * interval '1 microsecond')::text, true)::interval)
ON CONFLICT (id) DO UPDATE SET ahead = c.ahead + excluded.ahead
