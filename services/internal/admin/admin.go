// Package admin serves operators: probes, metrics, pprof and the dashboard. It
// stops after the API and the worker, so it answers during their drain.
package admin

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/lastcall/lastcall/infra/queue"
	"github.com/lastcall/lastcall/infra/wait"
	"github.com/lastcall/lastcall/services/api"
	"github.com/lastcall/lastcall/services/internal/backlog"
	"github.com/lastcall/lastcall/services/internal/httpserver"
	"github.com/lastcall/lastcall/services/internal/ticker"
	"github.com/lastcall/lastcall/services/jobs"
	"github.com/lastcall/lastcall/supervisor"
)

// Sources is where the admin service looks.
type Sources struct {
	Name, Version string // of the program
	Tree          func() []supervisor.Status
	Schedules     *ticker.Ticker
	DB            *sqlx.DB
	Queue         *queue.Client
	Jobs          *jobs.Client
	Backlog       *backlog.Reader
	Timeout       time.Duration // for each look at a server
}

// A Server is the admin service.
type Server struct {
	Sources
	Listen                httpserver.Listen
	Replaced              <-chan struct{} // closes if a newer process serves the same socket
	Guard                 api.Guard
	Livez, Readyz, Health http.HandlerFunc
	Metrics               *Metrics
	Log                   *slog.Logger

	stallTimeout time.Duration // zero for the default
}

// Run implements [supervisor.Service].
func (s *Server) Run(ctx context.Context, ready func()) error {
	socket, shared, err := s.Listen(ctx)
	if err != nil {
		return fmt.Errorf("ADMIN_ADDR: %w", err)
	}
	s.Log.Info("admin starting", "url", "http://"+socket.Addr().String())
	work := supervisor.Work(ctx)
	server := httpserver.New(work, socket, httpserver.Options{
		Handler: s.closingIfReplaced(s.handler()), Log: s.Log, Inherited: shared, StallTimeout: s.stallTimeout,
	})
	defer server.Close()
	var serveErr error
	served := make(chan struct{})
	go func() {
		defer close(served)
		serveErr = server.Serve()
	}()
	ready()

	select {
	case <-served:
		return serveErr
	case <-s.Replaced:
	case <-ctx.Done():
	}
	if !wait.IsClosed(s.Replaced) { // nothing here is worth holding up the exit
		server.Close()
		<-served
		return nil
	}
	// To its clients the host is still up, so none of them may be cut off.
	server.StopAccepting(work)
	<-served
	server.Drain(work)
	<-ctx.Done()
	return nil
}

// closingIfReplaced sends clients on to the successor.
func (s *Server) closingIfReplaced(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if wait.IsClosed(s.Replaced) {
			w.Header().Set("Connection", "close")
		}
		next.ServeHTTP(w, r)
	})
}

func (s *Server) handler() http.Handler {
	closed := http.NewServeMux()
	closed.HandleFunc("GET /{$}", s.serveDashboard)
	closed.Handle("GET /assets/", http.FileServerFS(assets))
	closed.HandleFunc("POST /actions/{action}", s.serveAction)
	closed.Handle("GET /metrics", promhttp.HandlerFor(s.Metrics.gatherer(s.Sources), promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}))
	closed.HandleFunc("GET /debug/pprof/{name...}", serveProfile)

	guard := s.Guard
	guard.Basic = true
	all := http.NewServeMux()
	all.HandleFunc("GET /health", s.Health)
	all.HandleFunc("GET /livez", s.Livez)
	all.HandleFunc("GET /readyz", s.Readyz)
	all.Handle("/", guard.Protect(closed))
	return all
}
