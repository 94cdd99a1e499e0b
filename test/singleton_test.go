package test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/lastcall/lastcall/test/rig"
)

var singletonApp struct {
	once sync.Once
	path string
}

// A singletonSite runs replicas of test/singleton, which share one ledger.
type singletonSite struct {
	*site
	ledger string
}

func newSingletonSite(t *testing.T) singletonSite {
	s := singletonSite{newLongSite(t), rig.WriteFile(t, rig.Dir(t), "ledger", "")}
	singletonApp.once.Do(func() {
		path := filepath.Join(filepath.Dir(testApp), "singleton")
		singletonApp.path = rig.Build(t, "test/singleton", path, "-race", "-ldflags=-w")
	})
	s.env = append(s.env, "LEDGER="+s.ledger, "SERVICES=api,only", "API_SHUTDOWN_TIMEOUT=90s")
	return s
}

// replica starts one, and waits until it is ready and has logged its role.
func (s singletonSite) replica(role string, env ...string) instance {
	s.Helper()
	port := rig.Port()
	i := instance{rig.Start(s.T, s.command(singletonApp.path, port, env...)), port}
	i.Await("INF ready").Await("singleton " + role)
	return i
}

// behindLink returns the setting for a replica whose way to Postgres can be cut.
func (s singletonSite) behindLink() (env string, cut, mend func()) {
	server := s.usePostgres()
	link := rig.NewLink(s.T, server.Port)
	closed := rig.Port()
	cut = func() {
		link.Move(closed)
		link.Forget(rig.Swallow)
	}
	return "DATABASE_URL=" + rig.DatabaseURL(link.Port), cut, func() { link.Move(server.Port) }
}

// A stint is a stretch of the ledger that one run wrote.
type stint struct {
	pid         int
	run         int64
	first, last time.Time
}

func (s singletonSite) stints() (all []stint) {
	text, err := os.ReadFile(s.ledger)
	rig.Must(s.T, err)
	for line := range strings.Lines(string(text)) {
		var pid int
		var run, nanos int64
		if _, err := fmt.Sscanf(line, "%d %d %d\n", &pid, &run, &nanos); err != nil || !strings.HasSuffix(line, "\n") {
			continue // it is being written
		}
		now := time.Unix(0, nanos)
		if n := len(all); n == 0 || all[n-1].pid != pid || all[n-1].run != run {
			all = append(all, stint{pid: pid, run: run, first: now})
		}
		all[len(all)-1].last = now
	}
	return all
}

// awaitStints waits for the nth, and fails if any run has written after another began.
func (s singletonSite) awaitStints(n int) []stint {
	s.Helper()
	var all []stint
	rig.Until(s.T, fmt.Sprint("run ", n, " has begun"), func() bool {
		all = s.stints()
		return len(all) >= n
	})
	if len(all) > n {
		s.Fatalf("%d stretches in the ledger, want %d: runs overlap, or one too many began: %v", len(all), n, all[:n+1])
	}
	return all
}

// holdRequest keeps a replica's drain from ending.
func holdRequest(i instance) {
	go i.do("GET /hold", "")
	i.Await("request began")
}

func TestASingletonMovesAfterDrainsAndAKillBehindPgBouncer(t *testing.T) {
	need(t, "pgbouncer")
	s := newSingletonSite(t)
	bouncer := s.usePostgres().NewPgBouncer("", "default_pool_size = 3")
	s.env = append(s.env, "DRAIN=700ms", "DATABASE_URL="+rig.DatabaseURL(bouncer))
	replicas := []instance{s.replica("active"), s.replica("on standby")}
	active := func(n int) instance {
		pid := s.awaitStints(n)[n-1].pid
		return replicas[slices.IndexFunc(replicas, func(i instance) bool { return i.Process.Process.Pid == pid })]
	}

	const drains = 5
	for n := 1; n <= drains; n++ {
		replicas = append(replicas, s.replica("on standby"))
		has(t, replicas[n+1].do("GET /readyz", ""), "200 OK")
		code, _ := active(n).Term()
		equal(t, "exit code", code, 0)
		all := s.awaitStints(n + 1)
		gap := all[n].first.Sub(all[n-1].last)
		t.Log("the move after a drain took", gap)
		within(t, "the move after a drain", gap, wellWithinALease)
	}

	active(drains + 1).Kill()
	all := s.awaitStints(drains + 2)
	gap := all[drains+1].first.Sub(all[drains].last)
	t.Log("the move after a kill took", gap)
	within(t, "the move after a kill", gap, 30*time.Second-slack)
}

func TestASingletonThatIsCutOffStopsFirstAndComesBack(t *testing.T) {
	s := newSingletonSite(t)
	linked, cut, mend := s.behindLink()
	first := s.replica("active", linked, "DRAIN=1h", "TIMEOUT=1m") // it works until its Work ends
	second := s.replica("on standby")
	s.awaitStints(1)

	cut()
	first.Await("singleton stopped").Await("singleton on standby")
	s.awaitStints(2)
	mend()
	first.Await("outage over")
	s.awaitStints(2)
	second.Term()
	equal(t, "the third run's process", s.awaitStints(3)[2].pid, first.Process.Process.Pid)
}

func TestASingletonThatIsCutOffAndRunsOnEndsItsProcess(t *testing.T) {
	t.Parallel()
	for _, nested := range []string{"NESTED=false", "NESTED=true"} {
		t.Run(nested, func(t *testing.T) {
			s := newSingletonSite(t)
			linked, cut, _ := s.behindLink()
			first := s.replica("active", linked, nested, "DEAF=true", "DRAIN=1h", "TIMEOUT=1s")
			s.replica("on standby")
			holdRequest(first)
			s.awaitStints(1)

			cut()
			equal(t, "exit code", first.Exit(), 1)
			has(t, first.Log(), "abandoned", "shutting down server", "!shutdown complete", "!restarting")
			s.awaitStints(2) // the first wrote until its process ended
		})
	}
}

func TestASingletonThatRunsOnInADrainKeepsItsLease(t *testing.T) {
	t.Parallel()
	for _, nested := range []string{"NESTED=false", "NESTED=true"} {
		t.Run(nested, func(t *testing.T) {
			s := newSingletonSite(t)
			first := s.replica("active", nested, "DEAF=true", "DRAIN=1h", "TIMEOUT=1s", "API_SHUTDOWN_TIMEOUT=28s")
			s.replica("on standby")
			holdRequest(first) // for longer than a lease

			code, _ := first.Term()
			equal(t, "exit code", code, 1)
			has(t, first.Log(), "abandoned", "shutdown complete", "!exiting at once")
			s.awaitStints(1)
		})
	}
}

func TestASingletonThatWasFrozenStopsAsItWakes(t *testing.T) {
	s := newSingletonSite(t)
	first := s.replica("active", "DRAIN=1h", "TIMEOUT=1m")
	second := s.replica("on standby")
	s.awaitStints(1)
	first.Signal(syscall.SIGSTOP)
	s.awaitStints(2)

	woke := time.Now()
	first.Signal(syscall.SIGCONT)
	first.Await("singleton stopped").Await("singleton on standby")
	for _, stint := range s.stints() {
		if stint.pid == first.Process.Process.Pid {
			within(t, "stopping after the thaw", stint.last.Sub(woke), 0)
		}
	}
	has(t, first.do("GET /readyz", ""), "200 OK")
	has(t, second.Log(), "!singleton stopped")
}

func TestASingletonOutlastsLostRepliesAndARestartOfPostgres(t *testing.T) {
	s := newSingletonSite(t)
	server := s.usePostgres()
	proxy := rig.NewProxy(t, server.Port, 0)
	s.env = append(s.env, "DATABASE_URL="+rig.DatabaseURL(proxy.Port))

	lost := proxy.CutReply("INSERT INTO lastcall_singletons", "INSERT 0 1")
	lostAt := make(chan time.Time, 1)
	go func(lost <-chan struct{}) {
		<-lost
		lostAt <- time.Now()
	}(lost)
	first := s.replica("active")
	within(t, "the start after a lost reply", s.awaitStints(1)[0].first.Sub(<-lostAt), wellWithinALease)
	s.replica("on standby")
	<-proxy.CutReply("UPDATE lastcall_singletons", "UPDATE 1")

	server.Down()
	first.Await("the singleton's calls to Postgres")
	server.Up()
	first.Await(`outage over service=only`)
	s.awaitStints(1)

	lost = proxy.CutReply("DELETE FROM lastcall_singletons", "DELETE 1")
	first.Term()
	<-lost
	all := s.awaitStints(2)
	within(t, "the move after a lost reply", all[1].first.Sub(all[0].last), wellWithinALease)
	has(t, first.Log(), "!singleton stopped")
}
