package test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/lastcall/lastcall/test/rig"
)

// checkout is a folder with the repository's launch files and a built binary.
func checkout(t *testing.T) string {
	dir := rig.Dir(t)
	rig.Must(t, os.Mkdir(filepath.Join(dir, "bin"), 0o755))
	rig.Must(t, os.Symlink(starter, filepath.Join(dir, "bin", "lastcall")))
	for _, name := range []string{"Procfile", ".foreman"} {
		rig.Must(t, os.Symlink(filepath.Join(rig.Root(), name), filepath.Join(dir, name)))
	}
	return dir
}

func TestCtrlCUnderForemanWithNothingConfigured(t *testing.T) {
	need(t, "foreman")
	takeTurn(t)
	cmd := rig.Command([]string{"HOME=/nowhere"}, "bin/lastcall", "exec", "--", "foreman", "start", "-p", fmt.Sprint(rig.Port()))
	cmd.Dir = checkout(t)
	p := rig.Start(t, cmd).AwaitCount("INF ready", 2)
	has(t, run(t, cmd.Dir, nil, starter, "enqueue", "worker:ping", `{"duration":"15s"}`), "exit 0")
	rig.Until(t, "it runs", func() bool { return strings.Contains(run(t, cmd.Dir, nil, starter, "status", "--json"), `"active":1`) })

	all := p.Descendants()
	rig.Must(t, syscall.Kill(-p.Process.Pid, syscall.SIGINT)) // as a terminal does
	equal(t, "exit code", p.Exit(), 0)
	has(t, p.Log(), "shutdown signal received", "task completed", "worker stopped cleanly", "!SIGKILL")
	equal(t, "a process is left", slices.ContainsFunc(all, rig.Alive), false)
}

// The test stands in for systemd: it passes its socket as file 3, and listens
// for notifications.
func TestRestartsOnAHeldSocketRefuseAndDropNothing(t *testing.T) {
	s := newSite(t)
	port := rig.Port()
	held, err := net.Listen("tcp", rig.Addr(port))
	rig.Must(t, err)
	defer held.Close()
	file, err := held.(*net.TCPListener).File()
	rig.Must(t, err)
	defer file.Close()
	path := filepath.Join(rig.Dir(t), "notify")
	notifications, err := net.ListenPacket("unixgram", path)
	rig.Must(t, err)
	defer notifications.Close()
	awaitNotice := func(want string) {
		rig.Must(t, notifications.SetDeadline(time.Now().Add(time.Minute)))
		for buffer, n := make([]byte, 100), 0; string(buffer[:n]) != want; rig.Must(t, err) {
			n, _, err = notifications.ReadFrom(buffer)
		}
	}

	var answered atomic.Int32
	var stop atomic.Bool
	var clients sync.WaitGroup
	for range 4 {
		clients.Go(func() {
			for ; !stop.Load(); time.Sleep(5 * time.Millisecond) {
				has(t, do(port, "POST /worker/ping", ""), "202")
				answered.Add(1)
			}
		})
	}
	for restart := range 51 {
		cmd := s.command("/bin/sh", 0, "SERVICES=api", "LISTEN_FDS=1", "NOTIFY_SOCKET="+path, "WATCHDOG_USEC=3000000")
		cmd.Args, cmd.ExtraFiles = append(cmd.Args, "-c", `LISTEN_PID=$$ exec "$0"`, starter), []*os.File{file}
		p, before := rig.Start(t, cmd), answered.Load()
		awaitNotice("READY=1")
		rig.Until(t, "it serves", func() bool { return answered.Load() > before+4 })
		if restart == 50 {
			awaitNotice("WATCHDOG=1")
			stop.Store(true)
			clients.Wait()
		}
		p.Signal(syscall.SIGTERM)
		awaitNotice("STOPPING=1")
		equal(t, "exit code", p.Exit(), 0)
	}
}

// asPID1 gives cmd a PID namespace, and reports whether this machine allows one.
func asPID1(t *testing.T, cmd *exec.Cmd) bool {
	cmd.SysProcAttr.Cloneflags, cmd.SysProcAttr.Pdeathsig = syscall.CLONE_NEWPID, 0
	if os.Geteuid() != 0 {
		cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
	}
	probe := exec.Command("true")
	if probe.SysProcAttr = cmd.SysProcAttr; probe.Run() != nil {
		t.Log("this machine allows no PID namespace")
		cmd.SysProcAttr.Cloneflags = 0
	}
	return cmd.SysProcAttr.Cloneflags != 0
}

func TestAsPID1(t *testing.T) {
	s := newSite(t)
	cmd := s.command(testApp, rig.Port())
	isPID1 := asPID1(t, cmd) // if not, as in some containers, the signal's path can still be checked
	p := rig.Start(t, cmd)
	s.ping("running", "2s")
	code, _ := p.Await("task began").Term()
	equal(t, "exit code", code, 0)
	equal(t, "the task", s.state("running"), "gone")
	if isPID1 {
		equal(t, "instances with pid 1", s.count("lastcall_instances WHERE name LIKE '%:1'"), 1)
	}
}

func TestTheSystemdUnits(t *testing.T) {
	need(t, "systemd-analyze")
	takeTurn(t)
	dir, args := rig.Dir(t), []string{"verify"}
	for _, name := range []string{"lastcall-api.socket", "lastcall-api.service", "lastcall-worker.service", "lastcall.service"} {
		text, err := os.ReadFile(filepath.Join(rig.Root(), "docs/deploy", name))
		rig.Must(t, err)
		args = append(args, rig.WriteFile(t, dir, name, strings.ReplaceAll(string(text), "/usr/local/bin/lastcall", starter)))
	}
	has(t, run(t, dir, nil, "systemd-analyze", args...), "exit 0", "!lastcall-", "!lastcall.service")
}
