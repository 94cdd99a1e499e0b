package app

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/gorilla/mux"

	"github.com/lastcall/lastcall/services/api"
	"github.com/lastcall/lastcall/services/internal/admin"
	"github.com/lastcall/lastcall/services/internal/backlog"
	"github.com/lastcall/lastcall/services/internal/executor"
	"github.com/lastcall/lastcall/services/internal/history"
	"github.com/lastcall/lastcall/services/internal/jobhttp"
	"github.com/lastcall/lastcall/services/internal/jobsource"
	"github.com/lastcall/lastcall/services/internal/jobstore"
	"github.com/lastcall/lastcall/services/internal/probes"
	"github.com/lastcall/lastcall/services/internal/tasksource"
	"github.com/lastcall/lastcall/supervisor"
)

// tree is the process. It starts from the top, and stops from the bottom.
func (a *App) tree(launch Launch, w *watcher) *supervisor.Supervisor {
	p := a.newParts(launch, w)
	return supervisor.Sequence(slices.Concat(
		group(launch.servers), // development only: postgres-server, redis-server
		quick("database", a.postgres),
		quick("redis", a.redis),
		p.migrations(),
		quick("history", p.recorder()), // stores the report of all that follows
		p.admin(),                      // answers during the drain
		quick("jobs", p.upkeep()),      // warns of unserved queues, and deletes old jobs
		group(p.api(), p.worker(), p.own()),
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
	metrics *admin.Metrics // nil if nothing serves them
}

func (a *App) newParts(launch Launch, w *watcher) parts {
	p := parts{
		App: a, launch: launch, watcher: w,
		probes: &probes.Probes{
			Ready: w.ready.Load, Database: a.postgres.Ping, Redis: a.redis.Ping, Backlog: a.backlog,
			Timeout: a.Config.HealthCheckTimeout,
		},
	}
	if a.Config.AdminAddr != "" || launch.Admin != nil {
		p.metrics = admin.NewMetrics(a.postgres, a.redis)
		if launch.output != nil {
			p.metrics.CountDroppedLines(launch.output)
		}
	}
	return p
}

func (p parts) migrations() children {
	run := p.migrator.Check
	if p.Config.MigrateOnStart {
		run = p.migrator.Up
	}
	service := supervisor.Func(func(ctx context.Context, _ func()) error { return run(ctx) })
	return children{{Name: "migrations", Service: service, MayFinish: true, StopTimeout: time.Second}}
}

func (p parts) recorder() *history.Recorder {
	running := slices.DeleteFunc(p.selectable(), func(name string) bool { return !p.Config.Runs(name) })
	return &history.Recorder{DB: p.postgres.Own, Version: programVersion(), Services: running, Report: p.watcher.shutdown, Log: p.Log}
}

func (p parts) admin() children {
	if p.metrics == nil {
		return nil
	}
	return quick("admin", &admin.Server{
		Addr: p.Config.AdminAddr, Listener: p.launch.Admin, Guard: p.Guard, Probes: p.probes, Metrics: p.metrics, Log: p.Log,
		Sources: admin.Sources{
			Name: programName(), Version: programVersion(), Tree: p.watcher.statuses, Schedules: p.scheduler.Upcoming,
			DB: p.postgres.Own, Queue: p.Queue, Jobs: p.Jobs, Backlog: p.backlog, Timeout: p.Config.HealthCheckTimeout,
		},
	})
}

func (p parts) upkeep() *backlog.Upkeep {
	upkeep := &backlog.Upkeep{Reader: p.backlog, Log: p.Log}
	if p.Config.Runs("worker") {
		upkeep.Retention = p.Config.JobRetention
	}
	return upkeep
}

func (p parts) api() children {
	cfg := p.Config
	if !cfg.Runs("api") {
		return nil
	}
	builtin := mux.NewRouter()
	builtin.HandleFunc("/health", p.probes.Health).Methods(http.MethodGet)
	builtin.HandleFunc("/livez", p.probes.Livez).Methods(http.MethodGet)
	builtin.HandleFunc("/readyz", p.probes.Readyz).Methods(http.MethodGet)
	builtin.HandleFunc("/worker/status", p.probes.WorkerStatus).Methods(http.MethodGet)
	// Prometheus's client puts expvar on http.DefaultServeMux, which a program may mount.
	builtin.HandleFunc("/debug/vars", func(w http.ResponseWriter, _ *http.Request) { api.Error(w, http.StatusNotFound, "not found") })
	jobhttp.Routes(builtin, p.Jobs, p.Guard, cfg.WorkerQueues)
	server := &api.Server{
		Addr: cfg.Addr(), Listener: p.launch.API, Inherited: p.launch.inherited,
		Router: p.Router, Builtin: builtin, Middleware: p.middleware,
		Delay: cfg.ShutdownDelay, MaxBodyBytes: cfg.MaxBodyBytes, CORSOrigins: cfg.CORSOrigins, Log: p.Log,
	}
	if p.metrics != nil {
		server.Observe = p.metrics.Request
	}
	p.watcher.follow("api", drainer{server.Progress, cfg.ShutdownDelay, cfg.APIShutdownTimeout})
	return children{{Name: "api", Service: server, StopTimeout: cfg.ShutdownDelay + cfg.APIShutdownTimeout}}
}

func (p parts) worker() children {
	cfg := p.Config
	if !cfg.Runs("worker") {
		return nil
	}
	w := &executor.Executor{
		Handlers: &p.handlers, Queues: cfg.WorkerQueues, Concurrency: cfg.WorkerConcurrency, Log: p.Log,
		Sources: []executor.Source{
			&jobsource.Source{Store: (*jobstore.Store)(p.Jobs), Queue: p.Queue},
			&tasksource.Source{Redis: p.redis},
		},
	}
	if p.metrics != nil {
		p.metrics.Follow(w)
	}
	p.watcher.follow("worker", drainer{w.Progress, 0, cfg.WorkerShutdownTimeout})
	members := children{{Name: "worker", Service: w, StopTimeout: cfg.WorkerShutdownTimeout}}
	if len(p.schedules) > 0 {
		members = append(members, quick("scheduler", p.scheduler)...)
	}
	return members
}

// own is the services that the program added.
func (p parts) own() (selected children) {
	for _, child := range p.services {
		if !p.Config.Runs(child.Name) {
			p.Log.Info("service not selected by SERVICES", "service", child.Name)
			continue
		}
		timeout := supervisor.DefaultStopTimeout
		if nested, ok := child.Service.(*supervisor.Supervisor); ok {
			timeout = nested.Budget()
		}
		child.StopTimeout = p.Config.Fit(cmp.Or(child.StopTimeout, timeout))
		p.watcher.follow(child.Name, drainer{timeout: child.StopTimeout})
		selected = append(selected, child)
	}
	return selected
}
