package app

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/lastcall/lastcall/infra/wait"
	"github.com/lastcall/lastcall/services/internal/admin"
	"github.com/lastcall/lastcall/services/internal/backlog"
	"github.com/lastcall/lastcall/services/internal/history"
	"github.com/lastcall/lastcall/services/internal/probes"
	"github.com/lastcall/lastcall/supervisor"
)

// tree is the process. It starts from the top, and stops from the bottom.
func (a *App) tree(launch Launch, w *watcher) *supervisor.Supervisor {
	p := a.newParts(launch, w)
	recorder := p.recorder()
	return supervisor.Sequence(slices.Concat(
		group(launch.servers), // development only: postgres-server, redis-server
		p.finalReport(recorder),
		p.followedResources(), // one may be the way to a server
		quick("database", a.postgres),
		quick("redis", a.redis),
		p.migrations(),
		quick("history", recorder), // stores the report of all that follows
		p.admin(),                  // answers during the drain
		quick("jobs", p.upkeep()),  // warns of unserved queues, carries out actions, and deletes old jobs
		group(p.servers(), p.worker(), p.recovery(), p.own()),
	)...)
}

type children = []supervisor.Child

func group(members ...children) children {
	if all := slices.Concat(members...); len(all) > 0 {
		return children{{Service: supervisor.Group(all...)}}
	}
	return nil
}

// quick is a service that has nothing to wait for when it stops.
func quick(name string, service supervisor.Service) children {
	return children{{Name: name, Service: service, StopTimeout: time.Second}}
}

// parts makes the children of the tree. Each method returns none for a service
// that this process does not run.
type parts struct {
	*App
	launch  Launch
	watcher *watcher
	probes  *probes.Probes
	meter   *history.Meter
	metrics *admin.Metrics // nil if nothing serves them
}

func (a *App) newParts(launch Launch, w *watcher) parts {
	p := parts{
		App: a, launch: launch, watcher: w, meter: &history.Meter{},
		probes: &probes.Probes{
			Ready:  func() bool { return w.ready.Load() || wait.IsClosed(launch.replaced) }, // it answers for the host
			Checks: a.checks, Backlog: a.backlog, Timeout: a.Config.HealthCheckTimeout,
			Servers: []*probes.Check{{Name: "database", Ask: a.postgres.Ping}, {Name: "redis", Ask: a.redis.Ping}},
		},
	}
	if a.Config.AdminAddr != "" || launch.Admin != nil {
		p.metrics = admin.NewMetrics(a.postgres, a.redis, p.probes.RunChecks)
		if launch.output != nil {
			p.metrics.CountDroppedLines(launch.output)
		}
	}
	return p
}

func (a *App) migrations() children {
	run := a.migrator.Check
	if a.Config.MigrateOnStart {
		run = a.migrator.Up
	}
	service := supervisor.Func(func(ctx context.Context, _ func()) error { return run(ctx) })
	return children{{Name: "migrations", Service: service, MayFinish: true, StopTimeout: time.Second}}
}

func (p parts) upkeep() *backlog.Upkeep {
	upkeep := &backlog.Upkeep{Reader: p.backlog, Actions: p.actions, Log: p.Log}
	if p.Config.Runs("worker") {
		upkeep.Retention = p.Config.JobRetention
	}
	return upkeep
}

// own is the services that the program added.
func (p parts) own() (selected children) {
	closing := p.closingTime() // of the resources, which must fit in after them
	for _, child := range p.services {
		if !p.Config.Runs(child.Name) {
			p.Log.Info("service not selected by SERVICES", "service", child.Name)
			continue
		}
		child.StopTimeout = p.Config.Fit(stopTimeout(child, supervisor.DefaultStopTimeout)+closing) - closing
		p.watcher.follow(child.Name, drainer{timeout: child.StopTimeout})
		selected = append(selected, child)
	}
	return selected
}

// stopTimeout is the child's own, or else that of its children, or the fallback.
func stopTimeout(child supervisor.Child, fallback time.Duration) time.Duration {
	if nested, ok := child.Service.(*supervisor.Supervisor); ok && nested != nil {
		fallback = nested.Budget()
	}
	return cmp.Or(child.StopTimeout, fallback)
}
