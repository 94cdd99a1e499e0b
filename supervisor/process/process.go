//go:build unix

// Package process runs an operating-system child as a supervised service.
//
// The child gets a process group of its own, so a Ctrl-C in the terminal
// reaches it only through the drain. Nothing in that group outlives the
// service, even if the program that runs it is killed. It needs /bin/sh.
package process

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"github.com/lastcall/lastcall/supervisor"
)

// killAfter separates AbortSignal from SIGKILL.
const killAfter = supervisor.AbandonAfter / 2

// A Service runs one program. Its exit with status 0 is a nil return.
type Service struct {
	// Command builds the command for each start. Output that it does not
	// direct elsewhere goes to Log.
	Command func() (*exec.Cmd, error)

	// StopSignal asks the process group to stop. Zero is SIGTERM.
	StopSignal syscall.Signal

	// AbortSignal is sent when the time to stop is up, or the runner has died.
	// SIGKILL follows half a second later. Zero is SIGKILL.
	AbortSignal syscall.Signal

	// Ready is polled until it returns nil. Without it, started is ready.
	Ready func(context.Context) error

	// Log takes each line of output, at Level. Nil is slog.Default.
	Log   *slog.Logger
	Level slog.Level
}

// Run implements [supervisor.Service].
func (s Service) Run(ctx context.Context, ready func()) error {
	cmd, err := s.Command()
	if err != nil {
		return err
	}
	stop, abort := cmp.Or(s.StopSignal, syscall.SIGTERM), cmp.Or(s.AbortSignal, syscall.SIGKILL)
	out := capture(cmd, cmp.Or(s.Log, slog.Default()), s.Level)
	exited, err := start(cmd, abort)
	if err != nil {
		return err
	}
	signal := func(sig syscall.Signal) { _ = syscall.Kill(-cmd.Process.Pid, sig) } // it may be gone

	probing, stopProbing := context.WithCancel(ctx)
	defer stopProbing()
	go s.probe(probing, ready)
	select {
	case err := <-exited:
		return out.explain(err)
	case <-ctx.Done():
	}

	signal(stop)
	signal(syscall.SIGCONT) // a suspended process handles no signal
	select {
	case err := <-exited:
		if endedBy(err, stop) {
			err = nil
		}
		return out.explain(err)
	case <-supervisor.Work(ctx).Done():
	}
	signal(abort)
	defer time.AfterFunc(killAfter, func() { signal(syscall.SIGKILL) }).Stop()
	<-exited //nolint:errcheck // "killed", as it was told to be
	return out.explain(nil)
}

func (s Service) probe(ctx context.Context, ready func()) {
	for wait := 2 * time.Millisecond; s.Ready != nil && s.Ready(ctx) != nil; wait = min(wait+wait/4, 250*time.Millisecond) {
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return
		}
	}
	ready()
}

// start starts cmd. Its result arrives once its whole group has been killed.
func start(cmd *exec.Cmd, abort syscall.Signal) (<-chan error, error) {
	cmd.SysProcAttr = cmp.Or(cmd.SysProcAttr, &syscall.SysProcAttr{})
	cmd.SysProcAttr.Setpgid = true
	cmd.WaitDelay = killAfter / 2 // a grandchild may hold the output open
	dieWithParent(cmd.SysProcAttr, abort)

	started, exited := make(chan error), make(chan error, 1)
	go func() {
		runtime.LockOSThread() // the parent-death signal follows the thread
		defer runtime.UnlockOSThread()
		guard, err := startGuard(abort)
		if err != nil {
			started <- fmt.Errorf("start the orphan guard: %w", err)
			return
		}
		if err := cmd.Start(); err != nil {
			guard.dismiss()
			started <- err
			return
		}
		guard.watch(cmd.Process.Pid)
		started <- nil
		if err = cmd.Wait(); errors.Is(err, exec.ErrWaitDelay) {
			err = nil
		}
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // usually none is left
		guard.dismiss()
		exited <- err
	}()
	return exited, <-started
}

// endedBy reports whether sig ended the process, or a shell says that it did.
func endedBy(err error, sig syscall.Signal) bool {
	exit, ok := errors.AsType[*exec.ExitError](err)
	if !ok {
		return false
	}
	status, _ := exit.Sys().(syscall.WaitStatus)
	return status.Signal() == sig || status.ExitStatus() == 128+int(sig)
}
