package app

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gorilla/mux"

	"github.com/lastcall/lastcall/services/api"
	"github.com/lastcall/lastcall/services/internal/admin"
	"github.com/lastcall/lastcall/services/internal/admin/console"
	"github.com/lastcall/lastcall/services/internal/history"
	"github.com/lastcall/lastcall/services/internal/httpserver"
	"github.com/lastcall/lastcall/services/internal/jobhttp"
	"github.com/lastcall/lastcall/services/internal/jobstore"
)

// A listener is an address that the program serves besides the API's.
type listener struct {
	name, addr string
	handler    http.Handler
	socket     net.Listener // from ListenLocally, in place of addr
}

// Serve adds a listener at an address such as ":9090". It speaks HTTP/1 and
// unencrypted HTTP/2, so handler may be a gRPC server or one of Connect in
// [api.RPC]. It drains as the API does, and SERVICES selects it by its name.
//
// handler gets every request: the API's routes, CORS_ORIGINS and the middleware
// of [App.Use] do not apply.
func (a *App) Serve(name, addr string, handler http.Handler) {
	a.mustBeDeclaring("Serve")
	a.listeners = append(a.listeners, listener{name: name, addr: addr, handler: handler})
}

// ListenLocally moves the listeners that SERVICES selects to free ports on
// loopback, and returns their addresses by name. Package apptest calls it.
func (a *App) ListenLocally(ctx context.Context) (map[string]string, error) {
	a.mustBeDeclaring("ListenLocally")
	addrs := map[string]string{}
	for i := range a.listeners {
		l := &a.listeners[i]
		if !a.Config.Runs(l.name) {
			continue
		}
		socket, err := api.Listen(ctx, "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		l.socket = socket
		addrs[l.name] = l.socket.Addr().String()
	}
	return addrs, nil
}

// listenerNames are for SERVICES, and so no service may have one of them.
func (a *App) listenerNames() (names []string) {
	for _, l := range a.listeners {
		names = append(names, l.name)
	}
	return names
}

// checkListeners finds the mistakes in listeners, other than in their names.
func (a *App) checkListeners() error {
	type claim struct{ owner, addr string }
	claims := []claim{{"ADMIN_ADDR", a.Config.AdminAddr}}
	if a.Config.Runs("api") {
		claims = append(claims, claim{"the API", a.Config.Addr()})
	}

	var mistakes []error
	for _, l := range a.listeners {
		owner := fmt.Sprintf("listener %q", l.name)
		if isNil(l.handler) {
			mistakes = append(mistakes, fmt.Errorf("%s: its handler is nil", owner))
		} else if l.handler == http.Handler(a.Router) {
			mistakes = append(mistakes, fmt.Errorf("%s: a.Router is the API's; give it a router of its own", owner))
		}
		if _, _, ok := splitAddr(l.addr); !ok {
			mistakes = append(mistakes, fmt.Errorf(`%s: %q is not an address such as ":9090"`, owner, l.addr))
		}
		if !a.Config.Runs(l.name) { // then another process may have the same address
			continue
		}
		if i := slices.IndexFunc(claims, func(c claim) bool { return overlap(c.addr, l.addr) }); i >= 0 {
			mistakes = append(mistakes, fmt.Errorf("%s: %s is taken by %s", owner, l.addr, claims[i].owner))
		}
		claims = append(claims, claim{owner, l.addr})
	}
	return errors.Join(mistakes...)
}

func isNil(handler http.Handler) bool {
	value := reflect.ValueOf(handler)
	return handler == nil || (value.Kind() == reflect.Pointer || value.Kind() == reflect.Func) && value.IsNil()
}

func splitAddr(addr string) (host string, port uint64, ok bool) {
	host, digits, _ := net.SplitHostPort(addr)
	port, err := strconv.ParseUint(digits, 10, 16)
	return host, port, err == nil && !strings.ContainsAny(host, "/@ ")
}

// overlap reports whether two addresses are sure to need the same socket.
func overlap(a, b string) bool {
	hostA, portA, okA := splitAddr(a)
	hostB, portB, okB := splitAddr(b)
	if !okA || !okB || portA != portB || portA == 0 {
		return false
	}
	isAny := func(host string) bool { return host == "" || net.ParseIP(host).IsUnspecified() }
	return strings.EqualFold(hostA, hostB) || isAny(hostA) || isAny(hostB)
}

// servers is the API and the program's listeners.
func (p parts) servers() children {
	all := p.api()
	for _, l := range p.listeners {
		all = append(all, p.listener(l)...)
	}
	return all
}

func (p parts) listener(l listener) children {
	if !p.Config.Runs(l.name) {
		p.Log.Info("service not selected by SERVICES", "service", l.name)
		return nil
	}
	server := &api.Server{Listen: p.socket(l.name, l.addr), Handler: l.handler, Log: p.Log.With("listener", l.name)}
	if l.socket != nil {
		server.Listen = httpserver.Given(l.socket)
	}
	if p.metrics != nil {
		server.Observe = func(method, route string, status int, took time.Duration) {
			p.metrics.Request(method, l.name+":"+route, status, took)
		}
	}
	return p.draining(l.name, server)
}

// draining gives a server the settings that all of them share, and its place in
// the tree and in the report.
func (p parts) draining(name string, server *api.Server) children {
	delay, timeout := p.Config.ShutdownDelay, p.Config.APIShutdownTimeout
	server.Delay, server.Timeout = delay, timeout
	server.Replaced = p.launch.replaced
	server.MaxBodyBytes = p.Config.MaxBodyBytes
	p.watcher.follow(name, drainer{server.Progress, delay, timeout})
	return children{{Name: name, Service: server, StopTimeout: delay + timeout}}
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
	jobhttp.Routes(builtin, p.Jobs, p.actions, p.Guard, cfg.WorkerQueues)
	server := &api.Server{
		Listen: p.socket("api", cfg.Addr()), Router: p.Router, Builtin: builtin, Middleware: p.middleware,
		CORSOrigins: cfg.CORSOrigins, Log: p.Log,
	}
	if p.metrics != nil {
		server.Observe = p.metrics.Request
	}
	return p.draining("api", server)
}

func (p parts) admin() children {
	if p.metrics == nil {
		return nil
	}
	return quick("admin", &admin.Server{
		Listen: p.socket("admin", p.Config.AdminAddr), Replaced: p.launch.replaced,
		Livez: p.probes.Livez, Readyz: p.probes.Readyz, Health: p.probes.Health,
		Guard: p.Guard, Metrics: p.metrics, Log: p.Log,
		Sources: console.Sources{
			Name: programName(), Version: programVersion(), Tree: p.watcher.statuses, Probes: p.probes,
			History: history.Reader{DB: p.postgres.Own, Self: p.instance}, Schedules: p.ticker,
			Queue: p.Queue, Jobs: (*jobstore.Store)(p.Jobs), Backlog: p.backlog, Actions: p.actions,
			Timeout: p.Config.HealthCheckTimeout,
		},
	})
}
