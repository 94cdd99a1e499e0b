// Package admin serves operators: probes, metrics, pprof and the dashboard. It
// stops after the API and the worker, so it answers during their drain.
package admin

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/lastcall/lastcall/infra/queue"
	"github.com/lastcall/lastcall/services/api"
	"github.com/lastcall/lastcall/services/internal/backlog"
	"github.com/lastcall/lastcall/services/internal/httpserver"
	"github.com/lastcall/lastcall/services/internal/probes"
	"github.com/lastcall/lastcall/services/jobs"
	"github.com/lastcall/lastcall/services/scheduler"
	"github.com/lastcall/lastcall/supervisor"
)

// Sources is where the admin service looks.
type Sources struct {
	Name, Version string // of the program
	Tree          func() []supervisor.Status
	Schedules     func() []scheduler.Upcoming
	DB            *sqlx.DB
	Queue         *queue.Client
	Jobs          *jobs.Client
	Backlog       *backlog.Reader
	Timeout       time.Duration // for each look at a server
}

// A Server is the admin service.
type Server struct {
	Sources
	Addr     string
	Listener net.Listener // used in place of Addr if set
	Guard    api.Guard
	Probes   *probes.Probes
	Metrics  *Metrics
	Log      *slog.Logger

	stallTimeout time.Duration // zero for the default
}

// Run implements [supervisor.Service].
func (s *Server) Run(ctx context.Context, ready func()) (err error) {
	socket := s.Listener
	if socket == nil {
		if socket, err = api.Listen(ctx, s.Addr); err != nil {
			return fmt.Errorf("ADMIN_ADDR: %w", err)
		}
	}
	s.Log.Info("admin starting", "url", "http://"+socket.Addr().String())
	options := httpserver.Options{Handler: s.handler(), Log: s.Log, StallTimeout: s.stallTimeout}
	server := httpserver.New(ctx, socket, options)
	defer server.Close()
	defer context.AfterFunc(ctx, server.Close)() // nothing here is worth holding up the exit
	ready()
	if err := server.Serve(); ctx.Err() == nil {
		return err
	}
	return nil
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
	all.HandleFunc("GET /livez", s.Probes.Livez)
	all.HandleFunc("GET /readyz", s.Probes.Readyz)
	all.Handle("/", guard.Protect(closed))
	return all
}
