package app

import (
	"context"
	"time"

	"github.com/lastcall/lastcall/infra/postgres"
	"github.com/lastcall/lastcall/services/internal/history"
	"github.com/lastcall/lastcall/supervisor"
)

// resourceStopTimeout is below the supervisor's default because resources close
// one after another, in time that is taken from the drains.
const resourceStopTimeout = 5 * time.Second

// Resource adds something that the rest of the program uses: a client, an
// exporter, a sidecar. Resources start in the order declared, before Postgres and
// Redis are checked, and stop in reverse once all else has. They run whatever
// SERVICES says, and around a command too. A zero StopTimeout is five seconds.
func (a *App) Resource(child supervisor.Child) {
	a.mustBeDeclaring("Resource")
	child.StopTimeout = stopTimeout(child, resourceStopTimeout)
	a.resources = append(a.resources, child)
}

// Closer makes a resource of something that only needs closing:
//
//	a.Resource(app.Closer("traces", provider.Shutdown))
//
// If fn takes a context, that ends when the time to stop is up.
func Closer[F func() | func() error | func(context.Context) error](name string, fn F) supervisor.Child {
	if fn == nil {
		return supervisor.Child{Name: name} // which is reported with the other mistakes
	}
	run := func(ctx context.Context, ready func()) error {
		ready()
		<-ctx.Done()
		switch fn := any(fn).(type) {
		case func(context.Context) error:
			return fn(supervisor.Work(ctx))
		case func() error:
			return fn()
		case func():
			fn()
		}
		return nil
	}
	return supervisor.Child{Name: name, Service: supervisor.Func(run)}
}

// closingTime is how long the resources may take to stop.
func (a *App) closingTime() time.Duration { return supervisor.Sequence(a.resources...).Budget() }

// fitResources shares the grace period between the drains and the resources.
func (a *App) fitResources() {
	wanted := a.closingTime()
	if wanted <= 0 {
		return
	}
	granted := a.Config.Reserve(wanted, a.opened)
	if granted == wanted {
		return
	}
	share := float64(granted) / float64(wanted)
	for i, child := range a.resources {
		timeout := time.Duration(share * float64(child.StopTimeout))
		a.resources[i].StopTimeout = max(timeout.Truncate(time.Millisecond), time.Millisecond)
	}
}

func (p parts) followedResources() children {
	for _, child := range p.resources {
		p.watcher.followResource(child.Name, child.StopTimeout)
	}
	return p.resources
}

// finalReport adds the resources to the stored report. They outlast the pool, so
// it takes a connection of its own, which fails if one of them was the way there.
func (p parts) finalReport(recorder *history.Recorder) children {
	if len(p.resources) == 0 {
		return nil
	}
	amend := func(ctx context.Context) error {
		pool, err := postgres.Open(p.Config, p.Log)
		if err == nil {
			defer pool.Close()
			err = recorder.Amend(ctx, pool.Own)
		}
		if err != nil {
			p.Log.Debug("the stored report lacks the resources", "error", err)
		}
		return nil
	}
	const name = "final report" // with a space, as no name of the program's has
	return quick(name, Closer(name, amend).Service)
}
