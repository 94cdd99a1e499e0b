SELECT lastcall_act($1, $2, $3)
