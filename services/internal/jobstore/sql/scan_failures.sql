{scan}
SELECT * FROM ends UNION ALL
SELECT stream, false, count(*), (array_agg(id ORDER BY ordinality))[1], max(at), min(at), '', coalesce(error_kind, 0)
FROM seen WHERE matches GROUP BY stream, error_kind
