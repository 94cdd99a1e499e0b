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

	"github.com/lastcall/lastcall/services/internal/inflight"
	"github.com/lastcall/lastcall/supervisor"
)

const (
	headerTimeout = 10 * time.Second
	idleTimeout   = 2 * time.Minute // longer than a load balancer's, which must close first
	maxHeader     = 64 << 10
)

// A Server is the HTTP service.
type Server struct {
	// Listener is used in place of Addr if set. An Inherited one is shared
	// with the next process, and is left as it was found.
	Addr      string
	Listener  net.Listener
	Inherited bool

	// Router has the application's routes. They win over the Builtin ones, but
	// a catch-all hides none of those.
	Router, Builtin *mux.Router
	Middleware      []func(http.Handler) http.Handler

	Delay        time.Duration // how long to go on serving before the drain
	Timeout      time.Duration // how long the drain may take
	MaxBodyBytes int64
	CORSOrigins  []string
	Log          *slog.Logger

	// Observe, if set, learns of each request. route is its template.
	Observe func(method, route string, status int, took time.Duration)

	requests inflight.Set
	closing  atomic.Bool // answers say "Connection: close"
	cut      atomic.Bool // time is up
	draining chan struct{}
	cancel   context.CancelCauseFunc // every request
}

// Progress tells how far the drain has come.
func (s *Server) Progress() inflight.Progress { return s.requests.Progress() }

// Run implements [supervisor.Service].
func (s *Server) Run(ctx context.Context, ready func()) error {
	socket := s.Listener
	if socket == nil {
		var err error
		if socket, err = Listen(ctx, s.Addr); err != nil {
			return err
		}
	}
	if addr, ok := socket.Addr().(*net.TCPAddr); ok {
		s.Log.Info("server starting", "port", addr.Port, "addr", addr.String())
	} else {
		s.Log.Info("server starting", "addr", socket.Addr().String())
	}

	base, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	defer cancel(nil)
	s.cancel, s.draining = cancel, make(chan struct{})
	conns := &listener{Listener: socket, open: map[*conn]struct{}{}}
	server := &http.Server{
		Handler:           s.handler(),
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeader,
		ConnState:         track,
		BaseContext:       func(net.Listener) context.Context { return base },
		ErrorLog:          slog.NewLogLogger(s.Log.Handler(), slog.LevelWarn),
	}
	var serveErr error
	served := make(chan struct{})
	go func() {
		defer close(served)
		serveErr = server.Serve(conns)
	}()
	ready()

	var failure error
	work := supervisor.Work(ctx)
	select {
	case <-served:
		failure = fmt.Errorf("accept connections: %w", serveErr)
		supervisor.Fail(ctx, failure)
		s.beginClosing()
	case <-ctx.Done():
		s.beginClosing()
		pause(work, s.Delay)
	}
	close(s.draining)
	conns.began = uptime()
	conns.stopAccepting(work, s.Inherited)
	<-served

	if conns.drain(work) && s.requests.Wait(work) {
		if failure == nil {
			s.Log.Info("server shutdown completed gracefully")
			s.Log.Info("server stopped cleanly")
		}
		return failure
	}
	s.Log.Warn("server shutdown timed out", "cut", s.Progress().Waiting, "connections", len(conns.all()))
	s.cut.Store(true)
	for _, c := range conns.all() {
		_ = c.Close() // first, or a cancelled handler would seem to answer 200
	}
	s.requests.Cut(supervisor.ErrStopTimeout)
	grace, stop := context.WithTimeout(context.Background(), inflight.Grace)
	defer stop()
	s.requests.Wait(grace)
	return failure
}

func (s *Server) beginClosing() {
	s.closing.Store(true)
	s.requests.Drain()
	if s.Delay > 0 {
		s.Log.Info("shutting down server...", "delay", s.Delay)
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

// pause reports whether it waited for all of d.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// Draining returns a channel that closes when the server that handles this
// request begins to drain. A stream should then say goodbye and return. The
// request's context stays live until the timeout.
func Draining(ctx context.Context) <-chan struct{} {
	if x, ok := ctx.Value(exchangeKey{}).(*exchange); ok {
		return x.server.draining
	}
	return nil
}
