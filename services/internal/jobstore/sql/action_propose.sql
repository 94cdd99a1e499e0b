-- $1 id, $2 whether more match.
UPDATE lastcall_actions SET phase = 'proposed', more = $2, created_at = now(),
    total = (SELECT coalesce(sum(coalesce(json_array_length(s.tasks), 1)), 0) FROM lastcall_selected s WHERE s.action = $1)
WHERE id = $1 AND phase IN ('selecting', 'proposed')
