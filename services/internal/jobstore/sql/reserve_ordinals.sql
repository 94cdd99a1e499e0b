SELECT nextval('lastcall_ordinals') FROM generate_series(1, $1::integer) ORDER BY 1
