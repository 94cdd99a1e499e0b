-- A file named which_* stands for {which}.
SELECT {columns} FROM lastcall_cancel(ARRAY(SELECT id FROM lastcall_jobs WHERE {which}))
