-- $1 for how long a replica that freezes may hold its locks. The other settings keep a batch
-- to the indexes, whatever the statistics say of a table that has just been filled.
SELECT set_config('idle_in_transaction_session_timeout', $1, true), set_config('jit', 'off', true),
    set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
    set_config('enable_hashjoin', 'off', true), set_config('enable_mergejoin', 'off', true),
    set_config('enable_sort', 'off', true)
