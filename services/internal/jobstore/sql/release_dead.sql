-- $1 and $2 the claims of dead workers.
SELECT lastcall_release_dead($1, $2)
