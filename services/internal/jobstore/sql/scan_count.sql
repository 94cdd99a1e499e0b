{scan}
SELECT * FROM ends UNION ALL
SELECT stream, false, count(*), '00000000-0000-0000-0000-000000000000', now(), now(), state, 0
FROM seen WHERE matches GROUP BY stream, state
