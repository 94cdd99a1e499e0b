package api

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"slices"
	"time"

	"github.com/rs/cors"

	"github.com/lastcall/lastcall/infra/logging"
)

func (s *Server) handler() http.Handler {
	var next http.Handler
	if s.Handler != nil {
		next = s.limitBody(collectUploads(s.namingRoutes(freeGRPC(s.Handler))))
	} else {
		next = s.apiHandler()
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { s.serve(next, w, r) })
}

// apiHandler builds the way of a request to the routers, from the inside out.
func (s *Server) apiHandler() http.Handler {
	freeGRPCRoutes(s.Router)
	paths := pathRulesOf(s.Router) // before routes changes its settings
	next := paths.enforce(s.routes())
	for _, wrap := range slices.Backward(s.Middleware) {
		// Each may copy the request, or rewrite its path.
		next = paths.enforce(collectUploads(wrap(next)))
	}
	next = s.limitBody(next)
	if len(s.CORSOrigins) > 0 {
		next = cors.New(cors.Options{
			AllowedOrigins: s.CORSOrigins, AllowedMethods: methods, AllowedHeaders: []string{"*"},
			ExposedHeaders: []string{"X-Request-Id", "Location", "Retry-After"},
		}).Handler(next)
	}
	return next
}

// serve gives a request its ID, survives its panic, and logs it. Each step at
// its end is deferred by itself, so that none can keep the others from running.
func (s *Server) serve(next http.Handler, w http.ResponseWriter, r *http.Request) {
	x := &exchange{server: s, ResponseWriter: w, request: r, began: time.Now(), rpc: looksLikeRPC(r), route: unmatched}
	tags := logging.ParseTags(r.Header.Get("X-Request-Id"), r.Header.Get("Traceparent"), r.Header.Get("Tracestate"))
	if tags.RequestID == "" {
		tags.RequestID = newID()
	}
	x.id = tags.RequestID
	w.Header()["X-Request-Id"] = []string{x.id}

	if r.ContentLength < 0 && r.Trailer == nil {
		r.Trailer = http.Header{} // for copies to share, as net/http gives trailers only to r
	}
	ctx := context.WithValue(logging.WithTags(r.Context(), tags), exchangeKey{}, x)
	handed := r.WithContext(ctx)
	x.watchBody(handed)

	x.item = s.requests.Begin("a request", s.cancel)
	defer func() { x.item.End(!s.cut.Load()) }()
	defer x.uploads.removeAll()
	defer x.report(ctx)
	returned := false
	defer func() {
		if !returned {
			x.rescue(recover())
		}
	}()
	next.ServeHTTP(x, handed)
	returned = true
	x.begin(http.StatusOK)
}

func newID() string {
	var id [8]byte
	binary.BigEndian.PutUint64(id[:], rand.Uint64())
	return hex.EncodeToString(id[:])
}

// report logs the path without the query, which may hold a secret.
func (x *exchange) report(ctx context.Context) {
	took := time.Since(x.began)
	route, failure := x.outcome()
	method := x.request.Method
	attrs := append(make([]slog.Attr, 0, 5),
		slog.String("method", method),
		slog.String("path", x.request.URL.Path),
		slog.Int("status", x.status),
		slog.Duration("duration", took),
	)
	if x.rpc {
		if code := grpcStatus(x.Header()); code != "" {
			attrs = append(attrs, slog.String("grpc_status", code))
			if code != grpcUnimplemented && x.server.methods.admit(x.request.URL.Path) {
				route = x.request.URL.Path
			}
		}
	}
	level := slog.LevelInfo
	if failure != "" {
		level = slog.LevelError
		attrs = append(attrs, slog.String("error", failure))
	} else if route == "/livez" || route == "/readyz" {
		level = slog.LevelDebug
	}
	logging.Line(ctx, x.server.Log, x.began.Add(took), level, "request", attrs...)

	if x.server.Observe != nil {
		if !slices.Contains(methods, method) {
			method = "other"
		}
		x.server.Observe(method, route, x.status, took)
	}
}
