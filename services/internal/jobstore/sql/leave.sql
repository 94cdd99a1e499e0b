DELETE FROM lastcall_workers WHERE id = $1
