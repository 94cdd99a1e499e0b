-- $1 how many of the table's pages to read, $2 the match as JSON, $3 queue and $4 type, each of which may be empty,
-- $5 the states to tell of.
WITH sample AS (
    SELECT least(100, 100.0 * $1 * current_setting('block_size')::integer
        / greatest(pg_relation_size('lastcall_jobs'), 1))::real AS percent
)
SELECT state, coalesce(seen, 0) AS seen, percent FROM sample, unnest($5::text[]) AS state LEFT JOIN (
    SELECT * FROM lastcall_sample((SELECT percent FROM sample), $3, $4, json_populate_record(NULL::lastcall_match, $2::json))
) counts USING (state)
