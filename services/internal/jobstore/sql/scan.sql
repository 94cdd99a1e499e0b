-- The start of each round of a scan. $1 the streams and $2 the match, as JSON; $3 how many jobs to read of each.
-- The rest adds what it has found to ends, which is the last job of each stream that may have more.
WITH seen AS MATERIALIZED (
    SELECT s.number AS stream, r.*
    FROM json_populate_record(NULL::lastcall_match, $2::json) m,
        json_populate_recordset(NULL::lastcall_stream, $1::json) s, lastcall_read(s, m, $3::integer) WITH ORDINALITY r
), ends AS (
    SELECT stream, true AS is_end, 0::bigint AS jobs, id, at, at AS first_at, '' AS state, 0::bigint AS error_kind
    FROM seen WHERE ordinality = $3::integer
)
