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

	// OrphanSignal, if set, is all that the child gets when the runner dies, and
	// only on Linux. It is for a program that must then have its time to drain,
	// and can be trusted to end. Such a service does without /bin/sh.
	OrphanSignal syscall.Signal

	// Ready is polled until it returns nil, and should honour its context.
	// Without it, started is ready.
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
	out, err := capture(cmd, cmp.Or(s.Log, slog.Default()), s.Level)
	if err != nil {
		return err
	}
	exited, finish, err := s.start(ctx, cmd, abort)
	if err == nil {
		func() {
			defer finish() // also if Ready panics
			err = s.attend(ctx, ready, cmd.Process.Pid, exited, stop, abort)
		}()
	}
	return out.explain(err)
}

// attend returns when the child has exited, or its whole group has stopped.
func (s Service) attend(ctx context.Context, ready func(), group int, exited <-chan error, stop, abort syscall.Signal) (err error) {
	signal := func(sig syscall.Signal) bool { return syscall.Kill(-group, sig) == nil }
	for wait, probe := 2*time.Millisecond, time.After(0); ctx.Err() == nil; {
		select {
		case err := <-exited:
			return err
		case <-ctx.Done():
		case <-probe:
			if s.Ready == nil || s.Ready(ctx) == nil {
				ready()
			} else {
				wait, probe = min(wait+wait/4, 250*time.Millisecond), time.After(wait)
			}
		}
	}

	signal(stop)
	signal(syscall.SIGCONT) // a suspended process handles no signal
	work := supervisor.Work(ctx)
	select {
	case err = <-exited:
	case <-work.Done():
		signal(abort)
		select {
		case <-exited: //nolint:errcheck // "killed", as it was told to be
		case <-time.After(killAfter):
		}
		return nil
	}
	for signal(0) && work.Err() == nil { // a shell exits before the program that it started has drained
		time.Sleep(5 * time.Millisecond)
	}
	if endedBy(err, stop) {
		return nil
	}
	return err
}

// start starts cmd. finish kills what is left of its group.
func (s Service) start(ctx context.Context, cmd *exec.Cmd, abort syscall.Signal) (_ <-chan error, finish func(), _ error) {
	cmd.SysProcAttr = cmp.Or(cmd.SysProcAttr, &syscall.SysProcAttr{})
	cmd.SysProcAttr.Setpgid = true
	cmd.WaitDelay = killAfter / 2 // a grandchild may hold the output open
	guard, err := s.guard(ctx, cmd, abort)
	if err != nil {
		return nil, nil, err
	}

	started, result := make(chan error), make(chan error, 1)
	go func() {
		runtime.LockOSThread() // the parent-death signal follows the thread
		defer runtime.UnlockOSThread()
		defer close(result)
		err := cmd.Start()
		if started <- err; err != nil {
			return
		}
		if err := cmd.Wait(); !errors.Is(err, exec.ErrWaitDelay) {
			result <- err
		}
	}()
	if err := <-started; err != nil {
		guard.dismiss()
		return nil, nil, err
	}
	guard.watch(cmd.Process.Pid)
	return result, func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // usually none is left
		for range result {                                  // until the child is reaped
		}
		guard.dismiss()
	}, nil
}

// guard arranges for cmd to end should the runner die.
func (s Service) guard(ctx context.Context, cmd *exec.Cmd, abort syscall.Signal) (guard, error) {
	if s.OrphanSignal != 0 {
		dieWithParent(cmd.SysProcAttr, s.OrphanSignal)
		return guard{}, nil
	}
	lifeline := lifelineOf(ctx)
	if lifeline == nil {
		dieWithParent(cmd.SysProcAttr, abort)
	}
	return startGuard(groupScript, abort, lifeline)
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
