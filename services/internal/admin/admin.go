// Package admin serves operators: probes, metrics, pprof and the console. It
// stops after the API and the worker, so it answers during their drain.
package admin

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/lastcall/lastcall/infra/wait"
	"github.com/lastcall/lastcall/services/api"
	"github.com/lastcall/lastcall/services/internal/admin/console"
	"github.com/lastcall/lastcall/services/internal/httpserver"
	"github.com/lastcall/lastcall/supervisor"
)

// A Server is the admin service.
type Server struct {
	console.Sources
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
	pages := console.New(s.Sources, s.Log)
	defer pages.Close()
	server := httpserver.New(work, socket, httpserver.Options{
		Handler: s.closingIfReplaced(s.handler(pages)), Log: s.Log, Inherited: shared, StallTimeout: s.stallTimeout,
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

func (s *Server) handler(pages *console.Console) http.Handler {
	closed := http.NewServeMux()
	closed.Handle("/", pages)
	closed.Handle("GET /metrics", promhttp.HandlerFor(s.Metrics.gatherer(s.Sources), promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}))
	closed.HandleFunc("GET /debug/pprof/{name...}", serveProfile)

	guard := s.Guard
	guard.Basic = true
	all := http.NewServeMux()
	all.HandleFunc("GET /health", s.Health)
	all.HandleFunc("GET /livez", s.Livez)
	all.HandleFunc("GET /readyz", s.Readyz)
	all.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		if pages.IsPage(r) && guard.Admits(toFrontPage(r)) {
			pages.ServeHTTP(w, r)
			return
		}
		guard.Protect(closed).ServeHTTP(w, r)
	})
	return all
}

// toFrontPage has the guard judge a page as it does the front page, to which a link
// on another site may lead. So each page's address can be shared.
func toFrontPage(r *http.Request) *http.Request {
	front := r.Clone(r.Context())
	front.URL.Path = "/"
	return front
}
