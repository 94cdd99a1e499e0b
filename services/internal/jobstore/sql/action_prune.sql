-- $1 limit. It deletes what was selected for actions that will go no further, and then those that are a day old.
WITH over AS (
    SELECT id, created_at FROM lastcall_actions
    WHERE phase IN ('finished', 'stopped') OR phase <> 'underway' AND created_at < now() - interval '1 hour'
), old AS (
    DELETE FROM lastcall_actions WHERE id IN (
        SELECT id FROM over WHERE created_at < now() - interval '1 day'
            AND (SELECT true FROM lastcall_selected s WHERE s.action = over.id LIMIT 1) IS NULL)
)
DELETE FROM lastcall_selected WHERE ctid = ANY (ARRAY(
    SELECT s.place FROM over, LATERAL (
        SELECT ctid AS place FROM lastcall_selected WHERE action = over.id
        ORDER BY pass, rank, job LIMIT $1 FOR UPDATE SKIP LOCKED) s
    LIMIT $1))
