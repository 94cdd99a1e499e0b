SELECT {columns} FROM lastcall_jobs WHERE id = $1
