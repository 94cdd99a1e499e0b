-- $1 worker, $2 its name, $3 its types with a hook, $4 what a hook's type adds to those,
-- $5 its other types, $6 the seconds of silence after which a worker is dead.
SELECT lastcall_introduce($1, $2, $3, $4, $5, make_interval(secs => $6))
