SELECT statement_timestamp() + ahead AS now, (extract(epoch FROM ahead) * 1000000)::bigint * 1000 AS ahead
FROM lastcall_clock_ahead() AS ahead
