-- $1 id. A large result is left out, and read only when the run comes to its step.
SELECT name, CASE WHEN pg_column_size(result) <= 2000 THEN result END AS result,
    extract(epoch FROM wake_at - now())::float8 AS wakes_in
FROM lastcall_steps WHERE job = $1
