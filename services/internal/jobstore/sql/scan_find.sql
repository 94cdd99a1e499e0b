{scan}
SELECT * FROM ends UNION ALL
SELECT stream, false, 1, id, at, at, '', 0 FROM seen WHERE matches
