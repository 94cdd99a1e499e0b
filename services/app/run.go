package app

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/coreos/go-systemd/v22/activation"
	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/lastcall/lastcall/infra/devservers"
	"github.com/lastcall/lastcall/services/internal/parent"
	"github.com/lastcall/lastcall/supervisor/defend"
)

// ballast counts as live memory, which keeps the collector of a small heap from
// running many times a second. That gains a sixth in tasks a second. A busy process
// is about as much larger, and a killed one closes its sockets 1.5 ms later.
const ballast = 16 << 20

func (c *command) run() error {
	defer runtime.KeepAlive(make([]byte, ballast))
	link, err := parent.Connect(c.signals)
	if err != nil {
		return mistake{err}
	}
	if link != nil {
		return c.runAsChild(link)
	}

	launch := Launch{
		Ready:    func() { notify(daemon.SdNotifyReady) },
		stopping: func() { notify(daemon.SdNotifyStopping) },
	}
	if launch.API, err = activatedSocket(); err != nil {
		return err
	}
	launch.inherited = launch.API != nil
	defer feedWatchdog(func() { notify(daemon.SdNotifyWatchdog) })()
	servers, err := c.awaitServers()
	if err != nil {
		return err
	}
	defer servers.Close()
	launch.servers = servers.Children()
	return c.runApp(launch)
}

// runAsChild leaves the sockets, the private servers and systemd to the parent.
func (c *command) runAsChild(link *parent.Link) error {
	c.signals = link.Signals
	log.SetOutput(io.MultiWriter(link, log.Writer()))
	defer feedWatchdog(link.Alive)()
	if c.cfg.DatabaseURL == "" || !c.cfg.HasRedis() {
		if err := devservers.Find(&c.cfg); err != nil {
			return mistakef("DATABASE_URL or REDIS_URL is no longer set, and starting a private server takes a restart")
		}
		go inheritDataDir(link, c.cfg.DataDir)
	}
	return c.runApp(Launch{
		parent:   link,
		stopping: link.Stopping,
		admitted: link.Admitted,
		replaced: link.Replaced,
		instance: link.Instance,
		dead:     link.Dead,
	})
}

// inheritDataDir holds the folder from the parent's death until this process exits.
func inheritDataDir(link *parent.Link, dir string) {
	<-link.Orphaned
	if release, err := devservers.Inherit(dir); err == nil {
		defer release() // or the collector would close the lock's file
		select {}
	}
}

func (c *command) runApp(launch Launch) error {
	launch.Signals, launch.output = c.signals, c.output
	a, err := c.build()
	if errors.Is(err, errInterrupted) {
		return nil
	} else if err != nil {
		launch.explain(err)
		return err
	}
	if link := launch.parent; link != nil {
		var trial trial
		trial.watch(a.resources)
		trial.watch(a.services)
		launch.serving = func(worstCase time.Duration) { link.Ready(worstCase, trial.length()) }
	}
	report := a.Run(context.Background(), launch)
	launch.explain(report.Err)
	return ExitCode(report.ExitCode())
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
			return
		}
		a.endDeclaring()
	}()
	select {
	case err := <-built:
		return a, err
	case sig := <-c.signals:
		c.log.Info("shutdown signal received", "signal", sig.String())
		return nil, errInterrupted
	}
}

// activatedSocket returns the socket that systemd holds for the API, or nil.
func activatedSocket() (net.Listener, error) {
	sockets, err := activation.Listeners()
	if err != nil || len(sockets) > 1 || len(sockets) == 1 && sockets[0] == nil {
		rule := errors.New("LISTEN_FDS: socket activation takes one listening stream socket")
		return nil, mistake{errors.Join(rule, err)}
	}
	if len(sockets) == 0 {
		return nil, nil
	}
	return sockets[0], nil
}

// watchdogInterval is how often to feed systemd's watchdog, or 0 if there is none.
func watchdogInterval() time.Duration {
	limit, _ := daemon.SdWatchdogEnabled(false)
	return limit / 3
}

// feedWatchdog shows systemd that the process is not frozen. Like liveness, it
// does not depend on the servers: a restart would not bring them back.
func feedWatchdog(feed func()) (stop func()) {
	ctx, stop := context.WithCancel(context.Background())
	if interval := watchdogInterval(); interval > 0 {
		go func() {
			for ctx.Err() == nil {
				feed()
				time.Sleep(interval)
			}
		}()
	}
	return stop
}

func notify(state string) { _, _ = daemon.SdNotify(false, state) } // systemd acts on silence
