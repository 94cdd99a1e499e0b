SELECT lastcall_store_step($1, $2, $3, $4)
