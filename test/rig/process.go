package rig

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// A Process is a running program whose output goes to a file.
type Process struct {
	*exec.Cmd
	Began, Ended time.Time

	t      T
	output string
	quiet  bool // its output is not shown when a test fails
	done   chan struct{}
}

// Command prepares a program whose environment has PATH, env, and a HEALTH_CHECK_TIMEOUT
// that lets it start on a busy machine.
func Command(env []string, program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	usual := []string{"PATH=" + os.Getenv("PATH"), "GORACE=atexit_sleep_ms=0 halt_on_error=1", "HEALTH_CHECK_TIMEOUT=10s"}
	cmd.Env = append(usual, env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	return cmd
}

// Demote has root run cmd as nobody, who is given the folders.
func Demote(t T, cmd *exec.Cmd, folders ...string) *exec.Cmd {
	if os.Geteuid() != 0 {
		return cmd
	}
	nobody, err := user.Lookup("nobody")
	Must(t, err)
	uid, _ := strconv.Atoi(nobody.Uid)
	gid, _ := strconv.Atoi(nobody.Gid)
	cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	for _, folder := range folders {
		Must(t, os.Chown(folder, uid, gid))
	}
	return cmd
}

// Start starts cmd, in an empty folder unless it has one. What is left of it is
// killed when t ends.
func Start(t T, cmd *exec.Cmd) *Process {
	t.Helper()
	dir := Dir(t)
	file, err := os.Create(filepath.Join(dir, "output"))
	Must(t, err)
	defer file.Close()
	if cmd.Stderr = file; cmd.Stdout == nil {
		cmd.Stdout = file
	}
	if cmd.Dir == "" {
		cmd.Dir = dir
	}
	p := &Process{Cmd: cmd, Began: time.Now(), t: t, output: file.Name(), done: make(chan struct{})}
	Must(t, cmd.Start())
	go func() {
		_ = cmd.Wait()
		p.Ended = time.Now()
		close(p.done)
	}()
	t.Cleanup(func() {
		p.Kill()
		if test, ok := t.(interface {
			Failed() bool
			Logf(string, ...any)
		}); ok && test.Failed() && !p.quiet {
			log := p.Log()
			test.Logf("the output of %s ends:\n%s", filepath.Base(cmd.Path), log[max(0, len(log)-3000):])
		}
	})
	return p
}

// Log is all that the process has written.
func (p *Process) Log() string {
	text, _ := os.ReadFile(p.output)
	return string(text)
}

// Await returns once the process has written text.
func (p *Process) Await(text string) *Process {
	p.t.Helper()
	return p.AwaitCount(text, 1)
}

// AwaitCount returns once the process has written n lines that hold text. It
// reads each byte once, so it costs a benchmark little.
func (p *Process) AwaitCount(text string, n int) *Process {
	p.t.Helper()
	file, err := os.Open(p.output)
	Must(p.t, err)
	defer file.Close()
	giveUp := time.Now().Add(2*time.Minute + time.Duration(n)*time.Millisecond)
	buffer, offset, seen := make([]byte, 256<<10), int64(0), 0
	arrived := Within(10*time.Minute, func() bool {
		exited := p.Exited()
		for {
			size, _ := file.ReadAt(buffer, offset)
			lines := buffer[:bytes.LastIndexByte(buffer[:size], '\n')+1]
			if len(lines) == 0 {
				return seen >= n || exited || time.Now().After(giveUp)
			}
			seen, offset = seen+bytes.Count(lines, []byte(text)), offset+int64(len(lines))
		}
	})
	if !arrived || seen < n {
		log := p.Log()
		p.t.Fatal(fmt.Sprintf("%d of %d lines with %q; the output ends:\n%s", seen, n, text, log[max(0, len(log)-2000):]))
	}
	return p
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Signal sends sig to the process alone.
func (p *Process) Signal(sig syscall.Signal) { _ = p.Process.Signal(sig) }

// Exit waits for the process, and returns its exit code.
func (p *Process) Exit() int {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(2 * time.Minute):
		p.t.Fatal("the process did not exit")
	}
	return p.ProcessState.ExitCode()
}

// Term sends SIGTERM, and returns the exit code and how long the exit took.
func (p *Process) Term() (code int, took time.Duration) {
	p.t.Helper()
	sent := time.Now()
	p.Signal(syscall.SIGTERM)
	code = p.Exit()
	return code, p.Ended.Sub(sent)
}

// Kill ends the process and all that it started.
func (p *Process) Kill() {
	p.SignalAll(syscall.SIGKILL)
	<-p.done
}

// SignalAll sends sig to the process and its descendants.
func (p *Process) SignalAll(sig syscall.Signal) {
	if p.Exited() {
		return
	}
	if sig == syscall.SIGSTOP {
		p.Signal(sig) // so that it starts no more
	}
	for _, pid := range append(p.Descendants(), p.Process.Pid) {
		_ = syscall.Kill(pid, sig)
	}
}

// Descendants lists the processes below this one.
func (p *Process) Descendants() []int {
	pids := []int{p.Process.Pid}
	for i := 0; i < len(pids); i++ {
		lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pids[i]))
		for _, list := range lists {
			text, _ := os.ReadFile(list)
			for field := range strings.FieldsSeq(string(text)) {
				pid, _ := strconv.Atoi(field)
				pids = append(pids, pid)
			}
		}
	}
	return pids[1:]
}

// Alive reports whether a process exists and is no zombie.
func Alive(pid int) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return err == nil && !strings.Contains(string(stat), ") Z ")
}
