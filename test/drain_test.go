package test

import (
	"bufio"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lastcall/lastcall/test/rig"
)

func TestASignalDrainsBothAndThenClosesUp(t *testing.T) {
	s := newSite(t)
	openGate := s.gateTasks()
	p := s.start()
	s.ping("running", "1s")
	answer := inBackground(func() string { return p.do("GET /sleep?seconds=2", "") })
	p.Await("task began").Await("request began").Signal(syscall.SIGTERM)
	p.Await("worker stopped accepting new tasks")
	s.ping("late", "")
	openGate()

	equal(t, "exit code", p.Exit(), 0)
	has(t, <-answer, "200 OK")
	equal(t, "the running task", s.state("running"), "gone")
	equal(t, "the late task", s.state("late"), "pending 0")
	has(t, p.Log(), "server starting port=", "shutdown signal received signal=terminated", "shutting down server...",
		"server shutdown completed gracefully", "server stopped cleanly", "redis closed")
	has(t, p.Log(), "worker starting", "worst_case_drain=32s", "shutting down worker...", "worker stopped accepting new tasks",
		"task completed duration=", "task_type=worker:ping task_id=running request_id=for-running", "worker shutdown completed gracefully",
		"worker stopped cleanly", "redis closed", "database closed", "shutdown complete", "!ERR")
	has(t, strings.Replace(p.Log(), "WRN "+reportNotStored, "", 1), "!WRN")
}

func TestALongTaskFinishesThoughSIGTERMComesTwice(t *testing.T) {
	s := newSite(t)
	openGate := s.gateTasks()
	p := s.start()
	s.ping("long", "")
	p.Await("task began").Signal(syscall.SIGTERM)
	p.Await("still draining service=worker waiting_for=worker:ping left=2").Signal(syscall.SIGTERM)
	p.Await("still draining service=worker waiting_for=worker:ping left=1") // over 10 s into the drain
	openGate()
	equal(t, "exit code", p.Exit(), 0)
	equal(t, "the task", s.state("long"), "gone")
	has(t, p.Log(), "task completed", "worker stopped cleanly")
}

func TestBothTimeoutsOverrun(t *testing.T) {
	s := newSite(t)
	p := s.start("API_SHUTDOWN_TIMEOUT=4s", "WORKER_SHUTDOWN_TIMEOUT=5s")
	s.ping("endless", "1h")
	answer := inBackground(func() string { return p.do("GET /sleep?seconds=3600", "") })
	code, took := p.Await("task began").Await("request began").Term()
	equal(t, "exit code", code, 0)
	within(t, "the exit", took, 5*time.Second) // with the slack, less than the two in a row
	equal(t, "the task", s.state("endless"), "pending 0")
	has(t, <-answer, "EOF")
	has(t, p.Log(), `WRN server shutdown timed out cut="GET /sleep"`, "WRN worker shutdown timed out, forcing exit cut=worker:ping", "database closed", "!gracefully", "!cleanly")
}

func TestASecondInterruptHandsTasksBackAtOnce(t *testing.T) {
	s := newSite(t)
	p := s.start("WORKER_SHUTDOWN_TIMEOUT=1h")
	s.ping("endless", "2h")
	p.Await("task began").Signal(syscall.SIGINT)
	p.Await("still draining").Signal(syscall.SIGINT)
	equal(t, "exit code", p.Exit(), 0)
	equal(t, "the task", s.state("endless"), "pending 0")
}

func TestTasksGoBackBeforeTheLaunchersKill(t *testing.T) {
	s := newSite(t)
	p := s.start("SHUTDOWN_GRACE_PERIOD=4s")
	s.ping("endless", "1h")
	code, took := p.Await("task began").Term()
	equal(t, "exit code", code, 0)
	has(t, p.Log(), "worst_case_drain=4s")
	within(t, "the exit", took, 2*time.Second)
	equal(t, "the task", s.state("endless"), "pending 0")
}

func TestAClosedStdoutDoesNotEndTheDrain(t *testing.T) {
	s := newSite(t)
	reader, writer, err := os.Pipe()
	rig.Must(t, err)
	cmd := s.command(testApp, rig.Port())
	cmd.Stdout = writer
	p := rig.Start(t, cmd)
	writer.Close()
	s.ping("running", "3s")
	for lines := bufio.NewScanner(reader); lines.Scan() && !strings.Contains(lines.Text(), "task began"); {
		t.Log(lines.Text())
	}
	reader.Close()
	p.Signal(syscall.SIGHUP)
	equal(t, "exit code", p.Exit(), 0)
	equal(t, "the task", s.state("running"), "gone")
}

func TestASignalAtAnyMomentOfStartUpIsACleanExit(t *testing.T) {
	s := newSite(t)
	random := rand.New(rand.NewPCG(1, 2))
	for range 15 {
		p := s.launch()
		rig.Until(t, "it catches signals", func() bool {
			return catches(p.Process.Process.Pid)
		})
		time.Sleep(time.Duration(random.IntN(40_000)) * time.Microsecond)
		if code, _ := p.Term(); code != 0 {
			t.Fatal("exit code", code)
		}
	}
}

// catches reports whether the process has a connection, which it opens only
// after it has begun to catch signals.
func catches(pid int) bool {
	entries, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	for _, entry := range entries {
		if target, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%s", pid, entry.Name())); strings.HasPrefix(target, "socket:") {
			return true
		}
	}
	return false
}

func TestATakenPortStopsTheWorkerToo(t *testing.T) {
	s := newSite(t)
	port := rig.Port()
	taken, err := net.Listen("tcp", rig.Addr(port))
	rig.Must(t, err)
	defer taken.Close()
	p := rig.Start(t, s.command(starter, port))
	equal(t, "exit code", p.Exit(), 1)
	has(t, p.Log(), "service failed service=api", "address already in use", "worker stopped cleanly", "redis closed", "database closed", "exit_code=1")
}

func TestSplitProcessesPassATask(t *testing.T) {
	s := newSite(t)
	api, worker := s.start("SERVICES=api"), s.start("SERVICES= Worker ")
	has(t, do(api.port, "POST /worker/ping", `{"message":"hi"}`, "X-Request-ID", "r1"), "202", `{"success":true,"task_id":"`, `"task_type":"worker:ping","queued_at":"`, `"message":"hi"}`)
	has(t, worker.Await("task completed").Log(), "task completed", "request_id=r1", "!server starting")
	has(t, worker.do("GET /livez", ""), "connection refused")
	has(t, api.Log(), "!worker starting")
}

func TestAKilledWorkersTaskRunsAgainButNotALiveOnes(t *testing.T) {
	s := newLongSite(t)
	live := s.start("SERVICES=worker", "WORKER_CONCURRENCY=1")
	s.ping("held", "1h")
	live.Await("task began")
	doomed := s.start("SERVICES=worker")
	s.ping("orphan", "1h")
	doomed.Await("task began").Kill()
	killed := time.Now()
	heir := s.start("SERVICES=worker").Await("task_id=orphan")
	within(t, "recovery", time.Since(killed), 38*time.Second)
	equal(t, "the orphan", s.state("orphan"), "active 0")
	has(t, heir.Log(), "!task_id=held")
}
