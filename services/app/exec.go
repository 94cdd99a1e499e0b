package app

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lastcall/lastcall/infra/devservers"
	"github.com/lastcall/lastcall/supervisor"
	"github.com/lastcall/lastcall/supervisor/process"
)

func (c *command) exec() error {
	args := c.args
	if len(args) > 0 && args[0] == "--" {
		args = args[1:]
	}
	if len(args) == 0 {
		return mistakef("exec needs a command, as in `%s exec -- foreman start`", programName())
	}
	if _, err := exec.LookPath(args[0]); err != nil {
		return mistake{err}
	}
	return c.withServers(func() error {
		cmd := exec.Command(args[0], args[1:]...)
		cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
		cmd.Env = append(os.Environ(), "DATABASE_URL="+c.cfg.DatabaseURL, "REDIS_URL="+c.cfg.RedisURL)
		release, err := process.StartGuarded(cmd)
		if err != nil {
			return err
		}
		defer release()
		return c.relay(cmd)
	})
}

// relay passes signals on to cmd until it exits. cmd stays in this process's
// group so that it can use the terminal, which sends it Ctrl-C directly.
func (c *command) relay(cmd *exec.Cmd) error {
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		_ = cmd.Wait() // ProcessState says the same
	}()
	for {
		select {
		case sig := <-c.signals:
			foreground, err := unix.IoctlGetInt(int(os.Stdin.Fd()), unix.TIOCGPGRP)
			if sig != os.Interrupt || err != nil || foreground != syscall.Getpgrp() {
				_ = cmd.Process.Signal(sig) // it may have just exited
			}
		case <-exited:
			if status, _ := cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
				return ExitCode(128 + int(status.Signal()))
			}
			return ExitCode(cmd.ProcessState.ExitCode())
		}
	}
}

// takeServers points the settings at the private servers, and returns those that
// are this process's to start: none if they are configured, or a runner has them.
func (c *command) takeServers() (servers children, release func(), err error) {
	private, err := devservers.Open(&c.cfg, c.log)
	if err == nil {
		return private.Children(), sync.OnceFunc(private.Close), nil
	}
	if !errors.Is(err, devservers.ErrInUse) {
		return nil, nil, err
	}
	for began := time.Now(); devservers.Find(&c.cfg) != nil; time.Sleep(50 * time.Millisecond) { // it may be starting
		if time.Since(began) > 30*time.Second || len(c.signals) > 0 {
			return nil, nil, err
		}
	}
	return nil, func() {}, nil
}

// withServers keeps the private servers up while fn runs. Signals are fn's.
func (c *command) withServers(fn func() error) error {
	servers, release, err := c.takeServers()
	if err != nil {
		return err
	}
	defer release()
	if len(servers) == 0 {
		return fn()
	}

	ctx, stop := context.WithCancel(context.Background())
	up, down := make(chan struct{}), make(chan error, 1)
	go func() { down <- supervisor.Group(servers...).Run(ctx, func() { close(up) }) }()
	select {
	case <-up:
		err = fn()
	case <-c.signals:
		err = errInterrupted
	case err = <-down:
		down <- nil
	}
	stop()
	if serverErr := <-down; serverErr != nil {
		return serverErr
	}
	return err
}
