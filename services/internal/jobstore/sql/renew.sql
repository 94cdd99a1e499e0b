-- $1 how many keyed jobs have run since the last call.
SELECT lastcall_renew($1)
