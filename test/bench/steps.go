package main

import (
	"path/filepath"
	"time"

	"github.com/dbos-inc/dbos-transact-golang/dbos"

	"github.com/lastcall/lastcall/test/baseline/dbosside"
	"github.com/lastcall/lastcall/test/rig"
)

const steppedJobs = 30_000

// fiveSteps times one worker on a backlog of jobs with five steps each. No figure includes submitting.
func fiveSteps(b *bench, c contender) []float64 {
	if c != ours {
		b.enqueueForDBOS(dbosJobs, dbosside.StepsQueue, dbosside.StepsWorkflow, func() []dbos.EnqueueOption { return nil })
		return []float64{b.jobsPerSecond(b.startDBOS(dbosside.StepsQueue), 0, dbosJobs)}
	}
	program := rig.Build(b, "test/bench/stepworker", filepath.Join(rig.Dir(b), "stepworker"))
	b.submitBacklog(b.producer(), steppedJobs, pingOf(0, 0), same())
	p := rig.Start(b, rig.Command(append(b.env(), "SERVICES=worker", "WORKER_CONCURRENCY=50"), program)).Await(ready)
	return []float64{b.jobsPerSecond(p, 0, steppedJobs)}
}

// enqueueForDBOS leaves it a backlog.
func (b *bench) enqueueForDBOS(n int, queue, workflow string, options func() []dbos.EnqueueOption) {
	const callers = 50
	client, err := dbosside.Open(rig.DatabaseURL(b.postgres.Port))
	rig.Must(b, err)
	b.rate(callers, n, func() error {
		_, err := dbos.Enqueue[struct{}](client, queue, workflow, pingOf(0, 0), options()...)
		return err
	})
	rig.Must(b, dbos.Shutdown(client, 10*time.Second))
	b.settle()
}

func (b *bench) startDBOS(queue string) *rig.Process {
	program := rig.Build(b, "test/baseline/dbosworker", filepath.Join(rig.Dir(b), "dbosworker"))
	return rig.Start(b, rig.Command(append(b.env(), "WORKER_CONCURRENCY=50", "QUEUE="+queue), program)).Await(ready)
}
