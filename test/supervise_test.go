package test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/lastcall/lastcall/test/rig"
)

var buildReloadable sync.Once

func reloadable(t *testing.T) string {
	path := filepath.Join(filepath.Dir(testApp), "reloadable")
	buildReloadable.Do(func() { rig.Build(t, "test/reloadable", path, "-race", "-ldflags=-w") })
	return path
}

// A supervised is a parent that was started through the symlink of its releases.
type supervised struct {
	instance
	*rig.Releases
	t *testing.T
}

// prepareParent deploys a first release. The caller starts the command.
func (s *site) prepareParent(dotenv string, env ...string) (*supervised, *exec.Cmd) {
	p := &supervised{instance{port: rig.Port()}, rig.NewReleases(s.T), s.T}
	p.deploy(dotenv)
	return p, p.Command(s.command("", p.port, env...).Env, "supervise")
}

func (s *site) supervise(dotenv string, env ...string) *supervised {
	s.Helper()
	p, cmd := s.prepareParent(dotenv, env...)
	p.Process = rig.Start(s.T, cmd).Await("INF ready")
	return p
}

func (p *supervised) deploy(dotenv string) string { return p.Deploy(reloadable(p.t), dotenv) }

// reload asks with no settings, and from another folder.
func (p *supervised) reload() string { return run(p.t, "", nil, p.Program, "reload") }

func (p *supervised) who() string { return p.do("GET /who", "") }

// child is the pid of the one that answers.
func (p *supervised) child() int {
	p.t.Helper()
	answer := p.who()
	match := regexp.MustCompile(`pid=(\d+)`).FindStringSubmatch(answer)
	if match == nil {
		p.t.Fatal("no child answers:", answer)
	}
	pid, _ := strconv.Atoi(match[1])
	return pid
}

// crash returns once the child is dead.
func (p *supervised) crash() {
	p.t.Helper()
	pid, before := p.child(), strings.Count(p.Log(), "child crashed")
	rig.Must(p.t, syscall.Kill(pid, syscall.SIGKILL))
	p.AwaitCount("child crashed", before+1)
}

// stop checks that the parent ends well, and that no child outlives it.
func (p *supervised) stop() {
	p.t.Helper()
	code, _ := p.Term()
	equal(p.t, "exit code", code, 0)
	for _, match := range regexp.MustCompile(`child started pid=(\d+)`).FindAllStringSubmatch(p.Log(), -1) {
		pid, _ := strconv.Atoi(match[1])
		equal(p.t, "a child is left", rig.Alive(pid), false)
	}
	has(p.t, p.Log(), "!DATA RACE")
}

func link(t *testing.T, pid int, name string) string {
	target, err := os.Readlink(fmt.Sprintf("/proc/%d/%s", pid, name))
	rig.Must(t, err)
	return target
}

// longDrains keeps a slow machine from running out a drain's timeout.
const longDrains = "WORKER_SHUTDOWN_TIMEOUT=10m\nAPI_SHUTDOWN_TIMEOUT=10m\n"

func refuses(port int) bool { return strings.Contains(do(port, "GET /livez", ""), "refused") }

func TestReloadStartsTheCurrentReleaseWhileTheOldOneDrains(t *testing.T) {
	s := newSite(t)
	openGate := s.gateTasks()
	p := s.supervise(longDrains+"GREETING=hello\nGONE=soon", "SHUTDOWN_DELAY=1h")
	old := p.child()
	s.ping("running", "1ms")
	slow := inBackground(func() string { return p.do("GET /sh?script=slow", "") })
	p.Await("task began").Await("request began")

	dir := p.deploy("GREETING=again")
	has(t, p.reload(), "exit 0 reload complete")
	has(t, p.who(), "greeting=again.")
	equal(t, "the binary", link(t, p.child(), "exe"), dir+"/myapp")
	equal(t, "the folder", link(t, p.child(), "cwd"), dir)
	has(t, p.do("GET /sh?script=inheritance", ""), "200", "!socket:", "!LASTCALL_", "!GONE")

	openGate()
	has(t, <-slow, "200", "done") // its subprocess got no signal
	rig.Until(t, "the old child is gone", func() bool { return !rig.Alive(old) })
	equal(t, "the task", s.state("running"), "gone")
	equal(t, "runs of the task", strings.Count(p.Log(), "task began"), 1)

	p.deploy("GREETING=signalled")
	p.Signal(syscall.SIGUSR2)
	p.AwaitCount("reload complete", 2)
	has(t, p.who(), "greeting=signalled.")
}

func TestReloadResolvesARelativePathAndPATHAnew(t *testing.T) {
	for _, name := range []string{"./myapp", "myapp"} {
		t.Run(name, func(t *testing.T) {
			p, cmd := newSite(t).prepareParent("")
			cmd.Args[0] = name
			cmd.Env = append(cmd.Env, "PWD="+p.Current, "PATH="+p.Current)
			p.Process = rig.Start(t, cmd).Await("INF ready")
			dir := p.deploy("")
			has(t, p.reload(), "exit 0")
			equal(t, "the binary", link(t, p.child(), "exe"), dir+"/myapp")
			p.stop()
		})
	}
}

func TestAFailedReloadSaysWhyAndChangesNothing(t *testing.T) {
	p := newSite(t).supervise("")
	good := reloadable(t)
	old := p.child()
	for i, c := range []struct{ program, dotenv, want string }{
		{good, "BREAK=service", "exit status 1|own: no licence"},
		{good, "BREAK=fatal", "exit status 1|STRIPE_KEY is missing"},
		{good, "BREAK=panic", "exit status 2|panic: as asked"},
		{good, "SERVICES=web", "exit status 2|unknown service"},
		{good, "WORKER_CONCURRENCY=0", "exit status 2|WORKER_CONCURRENCY"},
		{rig.Script(t, "exit 0"), "", "stopped without being asked"},
		{rig.WriteFile(t, rig.Dir(t), "text", ""), "", "permission denied"},
	} {
		p.Deploy(c.program, c.dotenv)
		answer := run(t, "", []string{fmt.Sprint("MAINPID=", p.Process.Process.Pid)}, good, "reload")
		has(t, answer, strings.Split("exit 1|reload failed|"+c.want, "|")...)
		p.AwaitCount("ERR reload failed", i+1)
		equal(t, "the child", p.child(), old)
	}
	p.stop()
}

func TestAChildThatIsNotReadyRunsOutOfTime(t *testing.T) {
	p := newSite(t).supervise("", "RELOAD_TIMEOUT=1s")
	old := p.child()
	p.deploy("BREAK=hang")
	has(t, p.reload(), "exit 1", "not ready within RELOAD_TIMEOUT (1s)")
	rig.Until(t, "it is gone", func() bool { return len(p.Descendants()) == 1 })
	equal(t, "the child", p.child(), old)
	p.stop()
}

func TestAChildThatIsNotReadyTakesNoConnectionAndNoWork(t *testing.T) {
	s := newSite(t)
	p := s.supervise("WORKER_CONCURRENCY=1", "RELOAD_TIMEOUT=10m")
	old := p.child()
	p.deploy("BREAK=hang\nPING_SCHEDULE=@daily")
	p.Signal(syscall.SIGUSR2)
	p.Await("hanging").AwaitCount("server starting", 2)
	for range 50 {
		equal(t, "the child", p.child(), old)
	}
	for i := range 5 {
		s.ping(fmt.Sprint("task ", i), "100ms")
		has(t, p.do("POST /jobs", `{"type":"worker:ping","payload":{"duration":"100ms"}}`), "202")
	}
	p.AwaitCount("task completed", 10)
	equal(t, "workers started", strings.Count(p.Log(), "worker starting"), 1)
	equal(t, "workers that had jobs", s.count("(SELECT DISTINCT worker FROM lastcall_jobs) w"), 1)
	equal(t, "schedules begun", s.count("lastcall_schedules"), 0)
	p.stop()
}

func TestASidecarThatCannotRunTwiceFailsTheReload(t *testing.T) {
	p := newSite(t).supervise("", "SIDECAR_LOCK="+filepath.Join(rig.Dir(t), "lock"))
	old := p.child()
	p.deploy("LINGER=1500ms") // so it has failed, but not exited, when its trial ends
	has(t, p.reload(), "exit 1", "reload failed", "sidecar", "address in use")
	equal(t, "the child", p.child(), old)
	p.stop()
}

func TestOnlyASidecarThatIsReadyAtOnceHoldsUpAReload(t *testing.T) {
	dir := rig.Dir(t)
	p := newSite(t).supervise("SIDECAR_LOCK=" + filepath.Join(dir, "first"))
	p.deploy("GREETING=again\nSIDECAR_LOCK=" + filepath.Join(dir, "second"))
	has(t, p.reload(), "exit 0")
	has(t, p.who(), "greeting=again.")
	p.Await("reload complete")
	has(t, p.Log(), "!on trial")

	p.deploy("GREETING=tried\nSIDECAR_LOCK=" + rig.WriteFile(t, dir, "third", ""))
	has(t, p.reload(), "exit 0")
	has(t, p.who(), "greeting=tried.")
	p.stop()
	has(t, p.Log(), "on trial")
}

func TestTheParentDoesNotGiveUpWhileAnOldChildDrains(t *testing.T) {
	s := newLongSite(t)
	p := s.supervise(longDrains)
	s.ping("running", "10m")
	p.Await("task began")
	poison := rig.WriteFile(t, p.Current, "poison", "")
	has(t, p.do("GET /fail", ""), "200")
	p.AwaitCount("child failed to start", 8)

	rig.Must(t, os.Remove(poison))
	has(t, p.who(), "200")
}

func TestAReloadAddsMovesAndDropsListeners(t *testing.T) {
	p := newSite(t).supervise("")
	first, second := rig.Port(), rig.Port()
	p.deploy("ADMIN_ADDR=" + rig.Addr(first))
	has(t, p.reload(), "exit 0")
	has(t, do(first, "GET /readyz", ""), "200")

	p.deploy("BREAK=service\nADMIN_ADDR=" + rig.Addr(second))
	has(t, p.reload(), "exit 1")
	equal(t, "the broken build's port is closed", refuses(second), true)

	p.deploy(fmt.Sprint("ADMIN_ADDR=:", first))
	has(t, p.reload(), "exit 1", "takes a restart")

	p.deploy("ADMIN_ADDR=" + rig.Addr(second))
	has(t, p.reload(), "exit 0")
	has(t, do(second, "GET /readyz", ""), "200")
	rig.Until(t, "the old port is closed", func() bool { return refuses(first) })

	// A blocking socket would keep an accept, and so a drain, from ending.
	infos, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fdinfo/*", p.child()))
	for _, info := range infos {
		target, _ := os.Readlink(strings.Replace(info, "fdinfo", "fd", 1))
		text, _ := os.ReadFile(info)
		match := regexp.MustCompile(`flags:\s*(\d+)`).FindSubmatch(text)
		if match != nil && strings.HasPrefix(target, "socket:") {
			flags, _ := strconv.ParseInt(string(match[1]), 8, 0)
			equal(t, "a socket blocks", flags&syscall.O_NONBLOCK == 0, false)
		}
	}
	p.stop()
}

func TestACrashRestartsWhatWorkedWhileConnectionsWait(t *testing.T) {
	p := newSite(t).supervise("GREETING=hello")
	rig.Must(t, os.Rename(rig.Script(t, "exit 3"), p.Program)) // the good binary has no path now
	rig.WriteFile(t, p.Current, ".env", "GREETING='unclosed")
	p.Signal(syscall.SIGUSR2)
	p.Await("reload failed")
	for range 3 {
		p.crash()
		has(t, p.who(), "200", "greeting=hello.")
	}
	p.stop()
	has(t, p.Log(), "in=50ms", "in=100ms", "in=200ms")
}

func TestAFailingChildIsReplacedBeforeItHasDrained(t *testing.T) {
	s := newSite(t)
	p := s.supervise(longDrains)
	old := p.child()
	s.ping("running", "10m")
	p.Await("task began")
	has(t, p.do("GET /fail", ""), "200")
	p.Await("shutting down server")
	rig.Until(t, "another answers", func() bool { return p.child() != old })
	equal(t, "the old child still drains", rig.Alive(old), true)
}

func TestTheParentGivesUpWhenNoChildGetsReady(t *testing.T) {
	p := newLongSite(t).supervise("")
	rig.WriteFile(t, p.Current, "poison", "")
	p.crash()
	equal(t, "exit code", p.Exit(), 2)
	has(t, p.Log(), "child failed to start", "poisoned", "in=5s", "giving up")
}

func TestAFirstChildThatFailsEndsTheParentAsAPlainRun(t *testing.T) {
	s := newSite(t)
	for dotenv, want := range map[string]string{
		"SERVICES=web":      "exit 2|unknown service",
		"BREAK=service":     "exit 1|no licence",
		"RELOAD_TIMEOUT=0s": "exit 2|RELOAD_TIMEOUT",
	} {
		_, cmd := s.prepareParent(dotenv)
		p := rig.Start(t, cmd)
		has(t, fmt.Sprint("exit ", p.Exit(), p.Log()), strings.Split(want+"|!restarting", "|")...)
	}
}

func TestAStopServesTheBacklogAndThenRefuses(t *testing.T) {
	s := newSite(t)
	p := s.supervise(longDrains)
	s.ping("running", "10m")
	p.Await("task began")
	child := p.child()
	rig.Must(t, syscall.Kill(child, syscall.SIGSTOP)) // the parent wakes it for the drain
	var backlog []net.Conn
	for range 900 { // more than it accepts before the drain begins
		conn, err := net.Dial("tcp", rig.Addr(p.port))
		rig.Must(t, err)
		defer conn.Close()
		fmt.Fprint(conn, "GET /who HTTP/1.0\r\n\r\n")
		backlog = append(backlog, conn)
	}
	p.Signal(syscall.SIGHUP)
	for _, conn := range backlog {
		status := make([]byte, len("HTTP/1.0 200"))
		_, err := conn.Read(status)
		rig.Must(t, err)
		has(t, string(status), "200")
	}
	p.Await("server stopped cleanly")
	equal(t, "refused", refuses(p.port), true)
	has(t, p.reload(), "exit 1", "the parent is stopping")

	equal(t, "the worker still drains", rig.Alive(child), true)
	rig.Until(t, "an interrupt counts as the second", func() bool {
		p.Signal(syscall.SIGINT)
		return p.Exited()
	})
	equal(t, "exit code", p.Exit(), 0)
	has(t, p.Log(), "signal=hangup", "second interrupt")
	equal(t, "the task", s.state("running"), "pending 0")
}

func TestAFirstInterruptDoesNotHurryAnOldChild(t *testing.T) {
	s := newSite(t)
	openGate := s.gateTasks()
	p := s.supervise(longDrains)
	s.ping("running", "1ms")
	p.Await("task began")
	has(t, p.reload(), "exit 0")
	p.Await("still draining")
	p.Signal(syscall.SIGINT)
	p.Await("shutdown complete") // of the new child
	openGate()
	equal(t, "exit code", p.Exit(), 0)
	equal(t, "the task", s.state("running"), "gone")
	has(t, p.Log(), "!second interrupt")
}

func TestReloadsThatOverlapOrMeetAStopLeaveNoProcess(t *testing.T) {
	p := newSite(t).supervise("")
	rig.Must(t, syscall.Kill(p.child(), syscall.SIGUSR2)) // as a signal sent by name would
	var answers []<-chan string
	for range 4 {
		answers = append(answers, inBackground(p.reload))
		p.Signal(syscall.SIGUSR2)
	}
	for _, answer := range answers {
		has(t, <-answer, "exit 0")
	}
	has(t, p.Log(), "!crashed")

	p.deploy("BREAK=hang")
	answer := inBackground(p.reload)
	p.Await("hanging")
	p.Signal(syscall.SIGUSR2)
	p.stop()
	has(t, <-answer, "exit 1")
}

func TestReloadWithNoParentOrTwo(t *testing.T) {
	s := newSite(t)
	p, cmd := s.prepareParent("", "SERVICES=api")
	has(t, p.reload(), "exit 1", "nothing to reload")
	p.Process = rig.Start(t, cmd).Await("INF ready")
	other := rig.Start(t, p.Command(s.command("", 0, "SERVICES=worker").Env, "supervise")).Await("INF ready")
	has(t, p.reload(), "exit 1", "more than one parent", fmt.Sprint("pid ", other.Process.Pid))
	has(t, run(t, "", []string{"SERVICES=worker"}, p.Program, "reload"), "exit 0")
	other.Await("reload complete").Kill()
	has(t, p.Log(), "!reload")
	has(t, p.reload(), "exit 0")

	if os.Geteuid() == 0 {
		stranger := rig.Start(t, rig.Demote(t, rig.Command(nil, p.Program, "reload")))
		has(t, fmt.Sprint("exit ", stranger.Exit(), stranger.Log()), "exit 1", "nothing to reload")
	}
}

func TestAChildDrainsOnThePrivateServersWhenItsParentIsKilled(t *testing.T) {
	takeTurn(t)
	s := &site{T: t}
	openGate := s.gateTasks()
	p := s.supervise("")
	data := "DATA_DIR=" + link(t, p.child(), "cwd") + "/.lastcall"
	p.deploy(longDrains)
	has(t, p.reload(), "exit 0")
	p.Await("shutdown complete") // or the old child might take the job
	has(t, p.do("POST /jobs", `{"type":"worker:ping"}`), "202")
	p.Await("task began")
	equal(t, "databases created", strings.Count(p.Log(), "creating the development database"), 1)

	all := p.Descendants()
	p.Signal(syscall.SIGKILL)
	p.Exit()
	rig.Until(t, "connections are refused", func() bool { return refuses(p.port) })
	next := s.launch(data)
	next.Await("waiting for the runner that is stopping")
	openGate()
	rig.Until(t, "no process is left", func() bool { return !slices.ContainsFunc(all, rig.Alive) })
	has(t, p.Log(), "task completed", "worker stopped cleanly", "exit_code=0")
	next.Await("INF ready")
	has(t, next.do("GET /jobs", ""), `"completed"`)
	next.Term()
	has(t, next.Log(), "!task began")
}

func TestSuperviseUnderSystemd(t *testing.T) {
	s := newSite(t)
	path := filepath.Join(rig.Dir(t), "notify")
	notifications, err := net.ListenPacket("unixgram", path)
	rig.Must(t, err)
	defer notifications.Close()
	next := func(limit time.Duration) string {
		rig.Must(t, notifications.SetDeadline(time.Now().Add(limit)))
		buffer := make([]byte, 100)
		n, _, _ := notifications.ReadFrom(buffer)
		return string(buffer[:n])
	}
	nextState := func() (state string) {
		rig.Until(t, "the state changes", func() bool { state = next(time.Minute); return state != "WATCHDOG=1" })
		return state
	}

	p, cmd := s.prepareParent("", "PORT=0", "LISTEN_FDS=1", "NOTIFY_SOCKET="+path, "WATCHDOG_USEC=600000")
	held, err := net.Listen("tcp", rig.Addr(p.port))
	rig.Must(t, err)
	defer held.Close()
	file, err := held.(*net.TCPListener).File()
	rig.Must(t, err)
	defer file.Close()
	cmd.Path, cmd.ExtraFiles = "/bin/sh", []*os.File{file}
	cmd.Args = []string{"sh", "-c", `LISTEN_PID=$$ WATCHDOG_PID=$$ exec "$0" supervise`, p.Program}
	p.Process = rig.Start(t, cmd)
	equal(t, "the first state", nextState(), "READY=1")
	for _, dotenv := range []string{"GREETING=again", "BREAK=service"} {
		p.deploy(dotenv)
		p.Signal(syscall.SIGUSR2)
		has(t, nextState(), "RELOADING=1\nMONOTONIC_USEC=")
		equal(t, "the state after a reload", nextState(), "READY=1")
		has(t, p.who(), "greeting=again.")
	}

	child := p.child()
	rig.Must(t, syscall.Kill(child, syscall.SIGSTOP))
	rig.Until(t, "the watchdog starves", func() bool { return next(time.Second) == "" })
	rig.Must(t, syscall.Kill(child, syscall.SIGCONT))
	equal(t, "the sign of life", next(time.Minute), "WATCHDOG=1")

	p.Signal(syscall.SIGTERM)
	equal(t, "the last state", nextState(), "STOPPING=1")
	notifications.Close() // unread, it would fill up and hold the parent
	equal(t, "exit code", p.Exit(), 0)
	conn, err := net.DialTimeout("tcp", rig.Addr(p.port), 10*time.Second) // the socket is as it was found
	rig.Must(t, err)
	conn.Close()
}

func TestSuperviseAsPID1ReapsOrphans(t *testing.T) {
	s := newSite(t)
	p, cmd := s.prepareParent("")
	if !asPID1(t, cmd) {
		return
	}
	p.Process = rig.Start(t, cmd).Await("INF ready")
	for range 5 {
		has(t, p.do("GET /sh?script=orphans", ""), "200")
		p.Deploy(rig.Script(t, "sleep 0.01 & exit 7"), "")
		has(t, run(t, "", []string{"MAINPID=1"}, reloadable(t), "reload"), "exit status 7")
	}
	rig.Until(t, "only the child is left", func() bool { return len(p.Descendants()) == 1 })
	code, _ := p.Term()
	equal(t, "exit code", code, 0)
}

func TestSuperviseUnderForeman(t *testing.T) {
	need(t, "foreman")
	s := newSite(t)
	p, _ := s.prepareParent("")
	procfile := rig.WriteFile(t, rig.Dir(t), "Procfile", "web: "+p.Program+" supervise\n")
	env := s.command("", p.port, "HOME=/nowhere").Env
	p.Process = rig.Start(t, rig.Command(env, "foreman", "start", "-t", "35", "-f", procfile)).Await("INF ready")
	has(t, p.reload(), "exit 0")
	p.Await("shutdown complete")
	s.ping("running", "2s")
	p.Await("task began")

	all := p.Descendants()
	rig.Must(t, syscall.Kill(-p.Process.Process.Pid, syscall.SIGINT)) // as a terminal does
	equal(t, "exit code", p.Exit(), 0)
	equal(t, "the task", s.state("running"), "gone")
	equal(t, "a process is left", slices.ContainsFunc(all, rig.Alive), false)
}
