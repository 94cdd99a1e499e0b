-- $1 the parent, $2 name. Each child is looked up by itself, so that the rows need no sort.
SELECT child.* FROM unnest((SELECT children FROM lastcall_gathers WHERE parent = $1 AND name = $2))
    WITH ORDINALITY AS listed(child_id, number),
LATERAL (SELECT {columns} FROM lastcall_jobs WHERE id = child_id OFFSET 0) child
ORDER BY listed.number
