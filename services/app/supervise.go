package app

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/lastcall/lastcall/infra/config"
	"github.com/lastcall/lastcall/services/internal/parent"
	"github.com/lastcall/lastcall/supervisor"
	"github.com/lastcall/lastcall/supervisor/process"
)

func (c *command) supervise() error { return c.runParent(nil) }

// A reloadFunc has the binary at an absolute path take over. It returns nil once
// that serves, or else why the old one serves on; the parent has logged which.
// Keep the file until another has taken over, to be restarted after a crash.
type reloadFunc func(ctx context.Context, path string) error

// runParent holds the sockets and the private servers, and runs the program as
// its child. With a builder it starts no child until the builder's service asks
// for one, and no child's failure ends it.
func (c *command) runParent(builder func(reload reloadFunc) supervisor.Child) error {
	reloads := make(chan os.Signal, 1)
	signal.Notify(reloads, syscall.SIGUSR2)
	options, err := c.parentOptions()
	if err != nil {
		return err
	}
	options.Idle = builder != nil
	servers, err := c.awaitServers()
	if err != nil {
		return err
	}
	defer servers.Close()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	if len(servers.Children()) > 0 {
		dataDir, err := filepath.Abs(c.cfg.DataDir)
		if err != nil {
			return err
		}
		options.Env = append(options.Env, "DATA_DIR="+dataDir) // where a child finds them, whatever its folder

		// Should the parent be killed, they stay for the children's drain.
		watched, held, err := os.Pipe()
		if err != nil {
			return err
		}
		defer watched.Close()
		defer held.Close()
		ctx, options.Lifeline = process.WithLifeline(ctx, watched), held
	}

	p := parent.New(options)
	if unpublish, err := p.Publish(c.cfg.Services); err != nil {
		c.log.Warn("the reload command cannot reach this process; SIGUSR2 can", "error", err)
	} else {
		defer unpublish()
	}
	defer c.relaySignals(p, reloads, stop)()

	var code int
	run := func(ctx context.Context, ready func()) (err error) {
		defer stop()
		ready()
		code, err = p.Run(ctx)
		return err
	}
	const noLimit = 365 * 24 * time.Hour // the parent holds each child to its own
	top := children{{Name: "parent", Service: supervisor.Func(run), StopTimeout: noLimit, MayFinish: true}}
	if builder != nil {
		top = append(top, builder(p.Reload))
	}
	tree := supervisor.Sequence(slices.Concat(group(servers.Children()), group(top))...)
	c.log.Info("supervising", "pid", os.Getpid())
	parent.ReapDuring(func() { err = tree.Run(ctx, func() {}) })
	if err != nil {
		return err
	}
	return ExitCode(code)
}

func (c *command) parentOptions() (parent.Options, error) {
	origin, err := parent.OwnOrigin()
	if err != nil {
		return parent.Options{}, err
	}
	activated, err := activatedSocket()
	if err != nil {
		return parent.Options{}, err
	}
	options := parent.Options{
		Origin: origin, Env: config.Environ(), Log: c.log,
		ReloadTimeout: c.cfg.ReloadTimeout,
		WorstCase:     max(c.cfg.WorkerShutdownTimeout, c.cfg.ShutdownDelay+c.cfg.APIShutdownTimeout),
		Activated:     activated, Notify: notify, Watchdog: watchdogInterval(),
	}
	if options.Watchdog > 0 {
		options.Env = append(options.Env, "WATCHDOG_PID=") // the children feed it, through the parent
	}
	return options, nil
}

// relaySignals passes signals to p until release is called. All but reloads also stop the tree.
func (c *command) relaySignals(p *parent.Parent, reloads <-chan os.Signal, stop func()) (release func()) {
	dumps := make(chan os.Signal, 1)
	signal.Notify(dumps, syscall.SIGQUIT, syscall.SIGABRT) // it is the child's stacks that are wanted
	ctx, release := context.WithCancel(context.Background())
	go func() {
		for {
			select {
			case <-reloads:
				go p.Reload(ctx, "") //nolint:errcheck // it is logged
			case sig := <-c.signals:
				p.Signal(sig)
				stop()
			case sig := <-dumps:
				p.Signal(sig)
				stop()
			case <-ctx.Done():
				return
			}
		}
	}()
	return release
}

func (c *command) reload() error {
	origin, err := parent.OwnOrigin()
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go func() {
		select {
		case <-c.signals:
			stop()
		case <-ctx.Done():
		}
	}()
	cfg, _ := config.Load() // any mistake is for the new child to find, in the parent's environment
	if err := parent.Ask(ctx, origin, cfg.Services); err != nil {
		return err
	}
	_, err = fmt.Println("reload complete")
	return err
}
