package app

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lastcall/lastcall/supervisor"
	"github.com/lastcall/lastcall/supervisor/defend"
)

// perform is a command's tree: the private servers, the resources, what else it
// needs, and fn. A signal or a failure ends fn's context, and once fn has returned
// the rest stops in reverse.
func (c *command) perform(a *App, servers, needs children, fn func(context.Context) error) error {
	if err := a.seal(); err != nil {
		return err
	}
	ctx, finish := context.WithCancel(context.Background())
	defer finish()
	returned := make(chan error, 1)
	run := func(ctx context.Context, ready func()) error {
		ready()
		err := defend.Error(fn(ctx))
		if ctx.Err() != nil && errors.Is(err, context.Canceled) {
			err = fmt.Errorf("%w: %w", errInterrupted, err)
		}
		returned <- err
		finish()
		return nil
	}
	last := supervisor.Child{
		Name: "the command", Service: supervisor.Func(run), MayFinish: true, StopTimeout: a.Config.WorkerShutdownTimeout,
	}
	tree := supervisor.Sequence(slices.Concat(group(servers), a.resources, needs, children{last})...)
	w := newWatcher(c.log, Launch{})
	defer w.ticker.Stop()
	runner := supervisor.Runner{Signals: c.signals, OnEvent: w.observeCommand}
	report := runner.Run(ctx, supervisor.Child{Service: tree})

	select {
	case err := <-returned:
		if report.Err == nil {
			return err
		}
		return errors.Join(report.Err, err)
	default: // it never began, panicked, or was abandoned
		if report.Err == nil {
			return errInterrupted
		}
		return report.Err
	}
}
