-- A file named which_* stands for {which}.
SELECT {columns} FROM lastcall_retry(ARRAY(SELECT id FROM lastcall_jobs WHERE {which}))
