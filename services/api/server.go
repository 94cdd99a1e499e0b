// Package api serves HTTP, and drains without dropping a request. It also has
// the helpers with which handlers read and write JSON.
package api

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/gorilla/mux"

	"github.com/lastcall/lastcall/infra/wait"
	"github.com/lastcall/lastcall/services/internal/httpserver"
	"github.com/lastcall/lastcall/services/internal/inflight"
	"github.com/lastcall/lastcall/supervisor"
)

// A Server is the API, or one of the program's other listeners.
type Server struct {
	Listen httpserver.Listen

	// Replaced closes if a newer process serves the same socket. That ends the
	// Delay, also if the word comes after the stop.
	Replaced <-chan struct{}

	// Router has the application's routes. They win over the Builtin ones, but
	// a catch-all hides none of those.
	Router, Builtin *mux.Router
	Middleware      []func(http.Handler) http.Handler

	// Handler, if set, takes every request, in place of those three.
	Handler http.Handler

	Delay        time.Duration // how long to go on serving before the drain
	Timeout      time.Duration // of the drain, if Delay is skipped
	MaxBodyBytes int64
	CORSOrigins  []string
	Log          *slog.Logger

	// Observe, if set, learns of each request. route is its template.
	Observe func(method, route string, status int, took time.Duration)

	stallTimeout time.Duration // zero for the default

	requests inflight.Set
	closing  atomic.Bool // answers in HTTP/1 say "Connection: close"
	cut      atomic.Bool // time is up
	methods  rpcMethods
	draining <-chan struct{}
	cancel   context.CancelCauseFunc // every request
}

// Progress tells how far the drain has come.
func (s *Server) Progress() inflight.Progress { return s.requests.Progress() }

// Run implements [supervisor.Service].
func (s *Server) Run(ctx context.Context, ready func()) error {
	handler := s.handler() // first, as the application's middleware may panic
	socket, shared, err := s.Listen(ctx)
	if err != nil {
		return err
	}
	if addr, ok := socket.Addr().(*net.TCPAddr); ok {
		s.Log.Info("server starting", "port", addr.Port, "addr", addr.String())
	} else {
		s.Log.Info("server starting", "addr", socket.Addr().String())
	}

	base, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	defer cancel(nil)
	server := httpserver.New(base, socket, httpserver.Options{
		Handler: handler, Log: s.Log, Inherited: shared, StallTimeout: s.stallTimeout,
	})
	s.cancel, s.draining = cancel, server.Draining()
	var serveErr error
	served := make(chan struct{})
	go func() {
		defer close(served)
		serveErr = server.Serve()
	}()
	ready()

	var failure error
	work := supervisor.Work(ctx)
	select {
	case <-served:
		failure = fmt.Errorf("accept connections: %w", serveErr)
		supervisor.Fail(ctx, failure)
		s.beginClosing(0)
	case <-ctx.Done():
		s.beginClosing(s.delay())
		wait.ForOr(work, s.Delay, s.Replaced)
		if s.delay() < s.Delay { // the supervisor's limit has room for it
			var stop func()
			work, stop = context.WithTimeout(work, s.Timeout)
			defer stop()
		}
	}
	server.StopAccepting(work)
	<-served

	if server.Drain(work) && s.requests.Wait(work) {
		if failure == nil {
			s.Log.Info("server shutdown completed gracefully")
			s.Log.Info("server stopped cleanly")
		}
		return failure
	}
	s.Log.Warn("server shutdown timed out", "cut", s.Progress().Waiting, "connections", server.Connections())
	s.cut.Store(true)
	server.Close() // first, or a cancelled handler would seem to answer 200
	s.requests.Cut(supervisor.ErrStopTimeout)
	grace, stop := context.WithTimeout(context.Background(), inflight.Grace)
	defer stop()
	s.requests.Wait(grace)
	return failure
}

func (s *Server) delay() time.Duration {
	select {
	case <-s.Replaced:
		return 0
	default:
		return s.Delay
	}
}

func (s *Server) beginClosing(delay time.Duration) {
	s.closing.Store(true)
	s.requests.Drain()
	if delay > 0 {
		s.Log.Info("shutting down server...", "delay", delay)
	} else {
		s.Log.Info("shutting down server...")
	}
}

// Listen opens a TCP socket that a [Server] can drain in full.
func Listen(ctx context.Context, addr string) (net.Listener, error) {
	var config net.ListenConfig
	config.SetMultipathTCP(false) // such a socket takes no filter
	socket, err := config.Listen(ctx, "tcp", addr)
	if errors.Is(err, syscall.EADDRINUSE) {
		err = fmt.Errorf("%w; stop what uses it, or choose another port", err)
	}
	return socket, err
}

// Draining returns a channel that closes when the server that handles this
// request begins to drain. A stream should then say goodbye and return. The
// request's context stays live until the timeout.
func Draining(ctx context.Context) <-chan struct{} {
	if x := exchangeOf(ctx); x != nil {
		return x.server.draining
	}
	return nil
}
