-- $4 the action, $5 its verb.
{scan}, selected AS (
    INSERT INTO lastcall_selected (action, pass, rank, job, status, claim)
    SELECT $4, 1, lastcall_rank($5, j.parent, j.ordinal), j.id, j.status, j.delivery
    FROM seen, LATERAL (SELECT id, parent, ordinal, status, delivery FROM lastcall_jobs WHERE id = seen.id OFFSET 0) j
    WHERE seen.matches
    ON CONFLICT DO NOTHING
)
SELECT * FROM ends UNION ALL
SELECT stream, false, count(*), '00000000-0000-0000-0000-000000000000', now(), now(), '', 0
FROM seen WHERE matches GROUP BY stream
