-- $1 id, $2 limit. Results are fetched while they are small, up to a megabyte in all.
SELECT name, run, wake_at, total, result IS NOT NULL AND NOT fits AS too_large,
    convert_to(CASE WHEN fits THEN result::text ELSE '' END, 'UTF8') AS result
FROM (
    SELECT *, small AND sum(pg_column_size(result)) FILTER (WHERE small) OVER (ORDER BY run, name) <= 1 << 20 AS fits
    FROM (
        SELECT name, coalesce(claim, 0) AS run, wake_at, result, coalesce(pg_column_size(result) <= 16384, false) AS small,
            count(*) OVER () AS total
        FROM lastcall_steps WHERE job = $1 ORDER BY run, name LIMIT $2) first
) steps ORDER BY run, name
