-- $1 id, $2 whether more match, $3 the error of one of its tasks. A kind tells an operator nothing by itself.
UPDATE lastcall_actions SET phase = 'proposed', more = $2, created_at = now(),
    example = CASE WHEN '&' || filter LIKE '%&kind=%' THEN left(coalesce(nullif($3, ''), (
        SELECT j.last_error FROM lastcall_jobs j
        WHERE j.id = (SELECT s.job FROM lastcall_selected s WHERE s.action = $1 LIMIT 1)), ''), 200) ELSE '' END,
    total = (SELECT coalesce(sum(coalesce(json_array_length(s.tasks), 1)), 0) FROM lastcall_selected s WHERE s.action = $1)
WHERE id = $1 AND phase IN ('selecting', 'proposed')
