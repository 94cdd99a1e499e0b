package api

import (
	"bufio"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"runtime/debug"
	"slices"
	"time"

	"github.com/felixge/httpsnoop"
	"github.com/rs/cors"

	"github.com/lastcall/lastcall/infra/logging"
	"github.com/lastcall/lastcall/services/internal/inflight"
)

// An exchange is one request and its answer.
type exchange struct {
	server *Server
	writer http.ResponseWriter
	item   *inflight.Item
	route  string // its template, once matched
	status int    // zero until the header is written
	err    error  // what Fail kept from the client
}

type exchangeKey struct{}

// handler is the way of a request, from the outside in.
func (s *Server) handler() http.Handler {
	next := s.routes()
	for _, wrap := range slices.Backward(s.Middleware) {
		next = wrap(next)
	}
	next = s.limitBody(next)
	if len(s.CORSOrigins) > 0 {
		next = cors.New(cors.Options{
			AllowedOrigins: s.CORSOrigins, AllowedMethods: methods, AllowedHeaders: []string{"*"},
			ExposedHeaders: []string{"X-Request-Id", "Location", "Retry-After"},
		}).Handler(next)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { s.serve(next, w, r) })
}

// serve gives a request its ID, survives its panic, and logs it.
func (s *Server) serve(next http.Handler, w http.ResponseWriter, r *http.Request) {
	began := time.Now()
	tags := logging.ParseTags(r.Header.Get("X-Request-Id"), r.Header.Get("Traceparent"), r.Header.Get("Tracestate"))
	if tags.RequestID == "" {
		tags.RequestID = rand.Text()
	}
	w.Header()["X-Request-Id"] = []string{tags.RequestID}

	x := &exchange{server: s, writer: w, route: "unmatched"}
	ctx := context.WithValue(logging.WithTags(r.Context(), tags), exchangeKey{}, x)
	ctx, x.item = s.requests.Begin(ctx, "a request")
	defer func() {
		panicked, answered := recover(), x.status != 0
		if panicked != nil && panicked != http.ErrAbortHandler { //nolint:errorlint // as net/http does
			x.err = fmt.Errorf("panic: %v\n%s", panicked, debug.Stack())
		}
		if panicked != nil && !answered && x.err != nil {
			clear(w.Header())
			w.Header().Set("X-Request-Id", tags.RequestID)
			x.begin(http.StatusInternalServerError)
			Error(w, x.status, "internal error")
			panicked = nil
		}
		x.begin(http.StatusOK)
		x.report(ctx, r, time.Since(began))
		x.item.End(!s.cut.Load())
		if panicked != nil {
			panic(http.ErrAbortHandler) // half an answer must not look whole
		}
	}()
	next.ServeHTTP(x.watch(), r.WithContext(ctx))
}

// begin runs just before the header is sent. Only then is it known whether
// this is the connection's last answer.
func (x *exchange) begin(status int) {
	if x.status != 0 || status < http.StatusOK && status != http.StatusSwitchingProtocols {
		return
	}
	x.status = status
	if x.server.closing.Load() && status != http.StatusSwitchingProtocols {
		x.writer.Header().Set("Connection", "close")
	}
}

// watch wraps the writer, and keeps its optional interfaces.
func (x *exchange) watch() http.ResponseWriter {
	return httpsnoop.Wrap(x.writer, httpsnoop.Hooks{
		WriteHeader: func(next httpsnoop.WriteHeaderFunc) httpsnoop.WriteHeaderFunc {
			return func(status int) { x.begin(status); next(status) }
		},
		Write: func(next httpsnoop.WriteFunc) httpsnoop.WriteFunc {
			return func(p []byte) (int, error) { x.begin(http.StatusOK); return next(p) }
		},
		ReadFrom: func(next httpsnoop.ReadFromFunc) httpsnoop.ReadFromFunc {
			return func(r io.Reader) (int64, error) { x.begin(http.StatusOK); return next(r) }
		},
		Flush: func(next httpsnoop.FlushFunc) httpsnoop.FlushFunc {
			return func() { x.begin(http.StatusOK); next() }
		},
		Hijack: func(next httpsnoop.HijackFunc) httpsnoop.HijackFunc {
			return func() (net.Conn, *bufio.ReadWriter, error) { x.begin(http.StatusSwitchingProtocols); return next() }
		},
	})
}

// report logs the path without the query, which may hold a secret.
func (x *exchange) report(ctx context.Context, r *http.Request, took time.Duration) {
	level := slog.LevelInfo
	attrs := append(make([]slog.Attr, 0, 5), slog.String("method", r.Method), slog.String("path", r.URL.Path), slog.Int("status", x.status), slog.Duration("duration", took))
	if x.err != nil {
		level, attrs = slog.LevelError, append(attrs, slog.Any("error", x.err))
	} else if x.route == "/livez" || x.route == "/readyz" {
		level = slog.LevelDebug
	}
	x.server.Log.LogAttrs(ctx, level, "request", attrs...)
	if x.server.Observe != nil {
		method := r.Method
		if !slices.Contains(methods, method) {
			method = "other"
		}
		x.server.Observe(method, x.route, x.status, took)
	}
}

func (s *Server) limitBody(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength > s.MaxBodyBytes {
			tooLarge(w, s.MaxBodyBytes)
			return
		}
		if r.ContentLength < 0 {
			r.Body = http.MaxBytesReader(w, r.Body, s.MaxBodyBytes)
		}
		next.ServeHTTP(w, r)
	})
}
