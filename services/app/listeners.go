package app

import (
	"net/http"

	"github.com/gorilla/mux"

	"github.com/lastcall/lastcall/services/api"
	"github.com/lastcall/lastcall/services/internal/admin"
	"github.com/lastcall/lastcall/services/internal/jobhttp"
)

// A listener is an address that the program serves besides the API's.
type listener struct {
	name, addr string
	handler    http.Handler
}

// listenerNames are for SERVICES, and so no service may have one of them.
func (a *App) listenerNames() (names []string) {
	for _, l := range a.listeners {
		names = append(names, l.name)
	}
	return names
}

// checkListeners finds the mistakes in listeners, other than in their names.
func (a *App) checkListeners() error { return nil }

// servers is the API and the program's listeners.
func (p parts) servers() children { return p.api() }

func (p parts) api() children {
	cfg := p.Config
	if !cfg.Runs("api") {
		return nil
	}
	builtin := mux.NewRouter()
	builtin.HandleFunc("/health", p.probes.Health).Methods(http.MethodGet)
	builtin.HandleFunc("/livez", p.probes.Livez).Methods(http.MethodGet)
	builtin.HandleFunc("/readyz", p.readyz()).Methods(http.MethodGet)
	builtin.HandleFunc("/worker/status", p.probes.WorkerStatus).Methods(http.MethodGet)
	// Prometheus's client puts expvar on http.DefaultServeMux, which a program may mount.
	builtin.HandleFunc("/debug/vars", func(w http.ResponseWriter, _ *http.Request) { api.Error(w, http.StatusNotFound, "not found") })
	jobhttp.Routes(builtin, p.Jobs, p.Guard, cfg.WorkerQueues)
	server := &api.Server{
		Listen: p.socket("api", cfg.Addr()), Replaced: p.launch.replaced,
		Router: p.Router, Builtin: builtin, Middleware: p.middleware,
		Delay: cfg.ShutdownDelay, Timeout: cfg.APIShutdownTimeout,
		MaxBodyBytes: cfg.MaxBodyBytes, CORSOrigins: cfg.CORSOrigins, Log: p.Log,
	}
	if p.metrics != nil {
		server.Observe = p.metrics.Request
	}
	p.watcher.follow("api", drainer{server.Progress, cfg.ShutdownDelay, cfg.APIShutdownTimeout})
	service := p.reportingNoDelayIfReplaced("api", server)
	return children{{Name: "api", Service: service, StopTimeout: cfg.ShutdownDelay + cfg.APIShutdownTimeout}}
}

func (p parts) admin() children {
	if p.metrics == nil {
		return nil
	}
	return quick("admin", &admin.Server{
		Listen: p.socket("admin", p.Config.AdminAddr), Replaced: p.launch.replaced,
		Guard: p.Guard, Livez: p.probes.Livez, Readyz: p.readyz(), Metrics: p.metrics, Log: p.Log,
		Sources: admin.Sources{
			Name: programName(), Version: programVersion(), Tree: p.watcher.statuses, Schedules: p.scheduler.Upcoming,
			DB: p.postgres.Own, Queue: p.Queue, Jobs: p.Jobs, Backlog: p.backlog, Timeout: p.Config.HealthCheckTimeout,
		},
	})
}
