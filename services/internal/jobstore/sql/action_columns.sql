-- What each query that returns actions selects. A proposal lapses, so that nobody confirms a count that is long out of date.
id, verb, tasks, subject, filter, example, created_at, total, more, done, skipped_ids, pass, coalesce(driver::text, '') AS driver,
changed AS "skipped.changed", locked AS "skipped.locked", key_taken AS "skipped.key_taken",
CASE WHEN phase = 'proposed' AND created_at < now() - interval '15 minutes' THEN 'expired' ELSE phase END AS phase
