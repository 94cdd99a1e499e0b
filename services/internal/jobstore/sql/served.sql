-- $1 the seconds of silence after which a worker is dead.
SELECT DISTINCT unnest(queues) FROM lastcall_workers WHERE NOT died AND seen_at > now() - make_interval(secs => $1)
