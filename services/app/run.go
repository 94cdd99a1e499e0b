package app

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/coreos/go-systemd/v22/activation"
	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/lastcall/lastcall/infra/devservers"
	"github.com/lastcall/lastcall/supervisor/defend"
)

// ballast counts as live memory, which keeps the collector of a small heap from
// running many times a second. That gains a sixth in tasks a second. A busy process
// is about as much larger, and a killed one closes its sockets 1.5 ms later.
const ballast = 16 << 20

func (c *command) run() error {
	defer runtime.KeepAlive(make([]byte, ballast))
	launch := Launch{Signals: c.signals, output: c.output}
	if err := underSystemd(&launch); err != nil {
		return err
	}
	defer feedWatchdog()()
	servers, err := devservers.Open(&c.cfg, c.log)
	if err != nil {
		return err
	}
	defer servers.Close()
	launch.servers = servers.Children()

	a, err := c.build()
	if errors.Is(err, errInterrupted) {
		return nil
	} else if err != nil {
		return err
	}
	return exitCode(a.Run(context.Background(), launch).ExitCode())
}

var errInterrupted = errors.New("interrupted")

// build calls setup, which may take long, and so gives way to a signal.
func (c *command) build() (*App, error) {
	var a *App
	built := make(chan error, 1)
	go func() {
		err := errors.New("setup called runtime.Goexit")
		defer func() {
			if v := recover(); v != nil {
				err = fmt.Errorf("setup panicked: %s\n%s", defend.Text(v), debug.Stack())
			}
			built <- err
		}()
		if a, err = New(c.cfg, c.log, c.setup); err != nil {
			err = mistake{err}
		}
	}()
	select {
	case err := <-built:
		return a, err
	case sig := <-c.signals:
		c.log.Info("shutdown signal received", "signal", sig.String())
		return nil, errInterrupted
	}
}

// underSystemd takes the socket that systemd holds, if any, and has it told of
// the process's state. Elsewhere all this does nothing.
func underSystemd(launch *Launch) error {
	sockets, err := activation.Listeners()
	if err != nil || len(sockets) > 1 || len(sockets) == 1 && sockets[0] == nil {
		return mistake{errors.Join(errors.New("LISTEN_FDS: socket activation takes one listening stream socket"), err)}
	}
	if len(sockets) == 1 {
		launch.API, launch.inherited = sockets[0], true
	}
	launch.Ready = func() { notify(daemon.SdNotifyReady) }
	launch.stopping = func() { notify(daemon.SdNotifyStopping) }
	return nil
}

// feedWatchdog shows systemd that the process is not frozen. Like liveness, it
// does not depend on the servers: a restart would not bring them back.
func feedWatchdog() (stop func()) {
	ctx, stop := context.WithCancel(context.Background())
	if limit, _ := daemon.SdWatchdogEnabled(false); limit > 0 {
		go func() {
			for ctx.Err() == nil {
				notify(daemon.SdNotifyWatchdog)
				time.Sleep(limit / 3)
			}
		}()
	}
	return stop
}

func notify(state string) { _, _ = daemon.SdNotify(false, state) } // systemd acts on silence
