-- $1 ids. It returns those that have ended, or are gone.
SELECT asked.id FROM unnest($1::uuid[]) AS asked(id)
WHERE coalesce((SELECT j.finished_at IS NOT NULL FROM lastcall_jobs j WHERE j.id = asked.id), true)
