-- The run of a cancelled job may go on for a while.
SELECT id FROM lastcall_jobs
WHERE id = ANY ($1::uuid[]) AND (status IN ('pending', 'running') OR run_ends_by > statement_timestamp())
