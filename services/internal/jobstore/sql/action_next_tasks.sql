-- $1 id, $2 the driver. The action has finished if it has no next batch.
WITH next AS (
    SELECT s.rank, s.tasks FROM lastcall_actions a, LATERAL (
        SELECT * FROM lastcall_selected s WHERE s.action = a.id AND s.pass = 1 AND s.rank > a.rank ORDER BY s.rank LIMIT 1) s
    WHERE a.id = $1
), driven AS (
    UPDATE lastcall_actions SET driven_at = now(), phase = CASE WHEN EXISTS (SELECT FROM next) THEN phase ELSE 'finished' END
    WHERE id = $1 AND phase = 'underway' AND driver = $2
    RETURNING id
)
SELECT next.* FROM next, driven
