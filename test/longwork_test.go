package test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lastcall/lastcall/test/rig"
)

var longWorkChildren = flag.Int("longwork.children", 200, "how many children the job of long work has")

func TestLongWorkHasEachEffectOnce(t *testing.T) {
	t.Parallel()
	program := rig.Build(t, "test/longwork", filepath.Join(rig.Dir(t), "longwork"), "-race", "-ldflags=-w")

	t.Run("under a restart every second", func(t *testing.T) {
		last := time.Now()
		runLongWork(newSite(t), program, func(p *supervised) {
			time.Sleep(time.Until(last.Add(time.Second)))
			last = time.Now()
			signalAndAwait(p, p.Process.Process.Pid, syscall.SIGUSR2, "reload complete")
		})
	})
	t.Run("under random kills", func(t *testing.T) {
		runLongWork(newSite(t), program, func(p *supervised) {
			time.Sleep(rand.N(time.Second))
			signalAndAwait(p, p.child(), syscall.SIGKILL, "child crashed")
		})
	})
}

// signalAndAwait waits for one more line with the text.
func signalAndAwait(p *supervised, pid int, signal syscall.Signal, text string) {
	before := strings.Count(p.Log(), text)
	rig.Must(p.t, syscall.Kill(pid, signal))
	p.AwaitCount(text, before+1)
}

// runLongWork disturbs the job until it has ended. Between two disturbances it lets the job get
// further, and keeps each job from its fifth crash in a row, so that a slow machine only takes longer.
func runLongWork(s *site, program string, disturb func(*supervised)) {
	t, children := s.T, *longWorkChildren
	s.db.MustExec("CREATE TABLE effects (name text, pid integer)")
	p := &supervised{instance{port: rig.Port()}, rig.NewReleases(t), t}
	p.Deploy(program, longDrains+"SHUTDOWN_DELAY=0s")
	slots := min(max(children/100, 10), 30)
	env := s.command("", p.port, fmt.Sprint("WORKER_CONCURRENCY=", slots), fmt.Sprint("DATABASE_MAX_OPEN_CONNS=", slots)).Env
	p.Process = rig.Start(t, p.Command(env, "supervise")).Await("INF ready")
	has(t, p.do("POST /jobs", fmt.Sprintf(`{"type":"report","payload":%d}`, children)), "202")

	hasEnded := func() bool { return s.count("lastcall_jobs WHERE type = 'report' AND finished_at IS NOT NULL") > 0 }
	disturbances := 0
	for ; !hasEnded(); disturbances++ {
		before := s.count("effects")
		rig.Until(t, "the job gets further", func() bool {
			return hasEnded() || s.count("effects") > before && s.count("lastcall_jobs WHERE crashes > 2 AND finished_at IS NULL") == 0
		})
		disturb(p)
	}
	p.child() // the last one has started
	p.stop()

	var ending string
	rig.Must(t, s.db.Get(&ending, "SELECT concat(status, ' ', result, last_error) FROM lastcall_jobs WHERE type = 'report'"))
	equal(t, "the job", ending, fmt.Sprint("completed ", children))
	equal(t, "jobs", s.count("lastcall_jobs"), 1+children)
	equal(t, "effects", s.count("effects"), 20+children)
	equal(t, "different effects", s.count("(SELECT DISTINCT name FROM effects) e"), 20+children)
	t.Logf("%d disturbances; %d processes left effects; %d runs crashed, and %d were handed back", disturbances,
		s.count("(SELECT DISTINCT pid FROM effects) e"),
		s.count("lastcall_attempts WHERE outcome = 'crashed'"), s.count("lastcall_attempts WHERE outcome = 'handed_back'"))
}
