-- $1 how many rows to read, shared among the groups. A count is capped if it
-- stopped for that reason.
WITH groups AS (
    SELECT *, greatest($1 / count(*) OVER (), 1000)::integer AS most
    FROM lastcall_groups() WHERE stage IN ('unfinished', 'failed')
), counts AS (
    SELECT g.queue, part.state, part.jobs, due.seen = g.most AS capped, part.oldest, part.running
    FROM groups g, LATERAL (
        SELECT count(*) AS seen, count(*) FILTER (WHERE status = 'running') AS running,
            count(*) FILTER (WHERE status = 'held') AS held,
            count(*) FILTER (WHERE status = 'pending') AS waiting, min(since) FILTER (WHERE status = 'pending') AS oldest
        FROM lastcall_lane(g.queue, g.type, true, g.most)) due,
        LATERAL (VALUES ('waiting', due.waiting, due.oldest, due.running), ('held', due.held, NULL, 0))
            AS part(state, jobs, oldest, running)
    WHERE g.stage = 'unfinished'
    UNION ALL
    SELECT g.queue, later.state, later.jobs, tally.seen = g.most, NULL, 0
    FROM groups g, LATERAL (
        SELECT count(*) AS seen, count(*) FILTER (WHERE status = 'held') AS held,
            count(*) FILTER (WHERE status <> 'held' AND attempts > 0) AS retrying
        FROM lastcall_lane(g.queue, g.type, false, g.most)) tally,
        LATERAL (VALUES ('held', tally.held), ('retrying', tally.retrying),
            ('scheduled', tally.seen - tally.held - tally.retrying)) AS later(state, jobs)
    WHERE g.stage = 'unfinished'
    UNION ALL
    SELECT g.queue, 'failed', failed.seen, failed.seen = g.most, NULL, 0
    FROM groups g, LATERAL (
        SELECT count(*) AS seen
        FROM lastcall_newest(g.queue, g.type, g.stage, '', 'ffffffff-ffff-ffff-ffff-ffffffffffff', g.most)) failed
    WHERE g.stage = 'failed'
)
SELECT queue, state, sum(jobs)::bigint AS jobs, bool_or(capped) AS capped, sum(running)::bigint AS running,
    coalesce(extract(epoch FROM now() - min(oldest)), 0)::float8 AS oldest_seconds
FROM counts GROUP BY queue, state
