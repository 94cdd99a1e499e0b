package test

import (
	"syscall"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/lastcall/lastcall/test/rig"
)

// wellWithinALease tells what is done at once from what waits for a lease to run
// out, which takes 18 s or more. A slow machine may take seconds to start a child.
const wellWithinALease = 12 * time.Second

func TestWorkRunsAgainAtOnceAfterACrashUnderSupervise(t *testing.T) {
	s := newSite(t)
	port := rig.Port()
	cmd := s.command(testApp, port, "WORKER_SHUTDOWN_TIMEOUT=10m")
	cmd.Args = append(cmd.Args, "supervise")
	parent := instance{rig.Start(t, cmd), port}
	parent.Await("INF ready")
	_, err := asynq.NewClientFromRedisClient(s.redis).Enqueue(asynq.NewTask("endless", []byte("{}")), asynq.MaxRetry(0))
	rig.Must(t, err)
	has(t, parent.do("POST /jobs", `{"type":"endless","payload":{}}`), "202")
	parent.AwaitCount("endless began", 2)

	// nthChild waits until history knows so many children, and returns the last one's pid.
	nthChild := func(n int) (pid int) {
		const query = "SELECT split_part(name, ':', 2)::int FROM lastcall_instances ORDER BY started_at OFFSET $1 LIMIT 1"
		rig.Until(t, "the child is on record", func() bool { return s.db.Get(&pid, query, n-1) == nil })
		return pid
	}
	crash := func(what string, pid int, then func()) {
		killed := time.Now()
		rig.Must(t, syscall.Kill(pid, syscall.SIGKILL))
		then()
		t.Log(what, "took", time.Since(killed))
		within(t, what, time.Since(killed), wellWithinALease)
	}

	crash("running again in a new child", nthChild(1), func() { parent.AwaitCount("endless began", 4) })
	equal(t, "jobs with one crash and one attempt", s.count("lastcall_jobs WHERE crashes = 1 AND attempts = 1"), 1)

	// No child starts after this crash: the successor is told. Both are suspects
	// by now, so it runs one of them.
	draining := nthChild(2)
	parent.Signal(syscall.SIGUSR2)
	parent.Await("worker stopped accepting new tasks")
	crash("running again in the successor", draining, func() {
		parent.AwaitCount("endless began", 5)
		parent.AwaitCount("found tasks of a dead worker", 2).AwaitCount("found jobs of a dead worker", 2)
	})
	rig.Until(t, "both deaths are on record", func() bool { return s.count("lastcall_instances WHERE died") == 2 })
	status := rig.Start(t, rig.Command(s.env, testApp, "status"))
	equal(t, "exit code", status.Exit(), 0)
	has(t, status.Log(), "died without a report", "died without a report")
}
