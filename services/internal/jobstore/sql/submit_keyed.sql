-- It fails rather than wait for a transaction that holds the key.
SELECT lastcall_submit_one($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)
WHERE (SELECT set_config('lock_timeout', '2ms', true)) IS NOT NULL
