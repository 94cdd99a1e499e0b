SELECT lastcall_store_steps($1, $2, $3, $4, $5)
