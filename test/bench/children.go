package main

import (
	"path/filepath"

	"github.com/lastcall/lastcall/test/rig"
)

const noParent contender = "no parent"

// gathering times one job that submits many, as its children or as plain jobs. The first figure
// is from its submission, and the second from the first of theirs to start. Both are to the
// last job's end, which for a parent comes after it has read all its children.
func gathering(children int) func(*bench, contender) []float64 {
	return func(b *bench, c contender) []float64 {
		jobType := "pings:gather"
		if c == noParent {
			jobType = "pings:submit"
		}
		program := rig.Build(b, "test/longwork", filepath.Join(rig.Dir(b), "longwork"))
		p := rig.Start(b, rig.Command(append(b.env(), "SERVICES=worker", "WORKER_CONCURRENCY=50"), program)).Await(ready)
		b.postgres.DB.MustExec(`
			INSERT INTO lastcall_jobs (id, type, queue, payload, max_attempts, timeout_ms, run_at)
			VALUES (lastcall_new_id(), $1, 'default', to_json($2::integer), 1, 600000, now())
			RETURNING lastcall_announce(queue, type, keyed, run_at)`, jobType, children)
		p.AwaitCount(done, children+1)

		var whole, working float64
		rig.Must(b, b.postgres.DB.QueryRow(`
			SELECT count(*) / extract(epoch FROM max(finished_at) - min(created_at)),
				count(*) / extract(epoch FROM max(finished_at) - min(started_at) FILTER (WHERE type <> $1))
			FROM lastcall_jobs`, jobType).Scan(&whole, &working))
		return []float64{whole, working}
	}
}
