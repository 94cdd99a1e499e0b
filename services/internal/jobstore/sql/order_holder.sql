-- $1 a job, $2 the key of an order. It returns the job, or an ancestor, that is in that order.
WITH RECURSIVE family AS (
    SELECT id, parent, keys FROM lastcall_jobs WHERE id = $1
    UNION ALL
    SELECT older.* FROM family, LATERAL (SELECT id, parent, keys FROM lastcall_jobs WHERE id = family.parent OFFSET 0) older
)
SELECT id FROM family WHERE $2 = ANY (keys) LIMIT 1
