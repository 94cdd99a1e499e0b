package api

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/rs/cors"

	"github.com/lastcall/lastcall/infra/logging"
)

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
		tags.RequestID = newID()
	}
	w.Header()["X-Request-Id"] = []string{tags.RequestID}

	x := &exchange{server: s, ResponseWriter: w, route: "unmatched"}
	ctx := context.WithValue(logging.WithTags(r.Context(), tags), exchangeKey{}, x)
	x.item = s.requests.Begin("a request", s.cancel)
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
		x.report(ctx, r, began)
		x.item.End(!s.cut.Load())
		if panicked != nil {
			panic(http.ErrAbortHandler) // half an answer must not look whole
		}
	}()
	next.ServeHTTP(x, r.WithContext(ctx))
}

func newID() string {
	var id [8]byte
	binary.BigEndian.PutUint64(id[:], rand.Uint64())
	return hex.EncodeToString(id[:])
}

// report logs the path without the query, which may hold a secret.
func (x *exchange) report(ctx context.Context, r *http.Request, began time.Time) {
	took, level := time.Since(began), slog.LevelInfo
	attrs := append(make([]slog.Attr, 0, 5), slog.String("method", r.Method), slog.String("path", r.URL.Path), slog.Int("status", x.status), slog.Duration("duration", took))
	if x.err != nil {
		level, attrs = slog.LevelError, append(attrs, slog.Any("error", x.err))
	} else if x.route == "/livez" || x.route == "/readyz" {
		level = slog.LevelDebug
	}
	logging.Line(ctx, x.server.Log, began.Add(took), level, "request", attrs...)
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
		// A MaxBytesReader that overflows has net/http linger before it closes, or a
		// client that is still sending would get a reset in place of the 413. That
		// works only on net/http's own writer.
		raw := w
		if x, ok := w.(*exchange); ok {
			raw = x.ResponseWriter
		}
		if r.ContentLength > s.MaxBodyBytes {
			_, _ = io.Copy(io.Discard, http.MaxBytesReader(raw, io.NopCloser(strings.NewReader("!")), 0))
			tooLarge(w, s.MaxBodyBytes)
			return
		}
		if r.ContentLength < 0 {
			r.Body = http.MaxBytesReader(raw, r.Body, s.MaxBodyBytes)
		}
		next.ServeHTTP(w, r)
	})
}
