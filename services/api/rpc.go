package api

import (
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorilla/mux"
)

// RPC frees the gRPC calls and Connect streams that reach next from
// API_MAX_BODY_BYTES and from the limits on slow clients, as a stream has no end
// in size or time. next must limit each message itself.
//
// A *grpc.Server that is the handler of a listener, or of a route on the API,
// needs no RPC around it.
func RPC(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if x := exchangeOf(r.Context()); x != nil && x.rpc {
			x.liftLimits()
		}
		next.ServeHTTP(w, r)
	})
}

// looksLikeRPC is only the client's word, so by itself it lifts no limit.
func looksLikeRPC(r *http.Request) bool {
	if r.ProtoMajor != 2 || r.Method != http.MethodPost {
		return false
	}
	kind := r.Header.Get("Content-Type")
	return strings.HasPrefix(kind, "application/grpc") || strings.HasPrefix(kind, "application/connect+")
}

func (x *exchange) liftLimits() {
	x.item.Rename(x.request.Method, x.request.URL.Path)
	x.unlimited.Store(true)
	never := time.Now().AddDate(100, 0, 0) // the zero time would keep the limits on slow clients
	_ = x.SetReadDeadline(never)           // these fail only once the request is over
	_ = x.SetWriteDeadline(never)
}

// A liftableBody is limited until its request has reached [RPC], and so for any
// middleware that reads it on the way.
type liftableBody struct {
	io.ReadCloser // with the limit
	whole         io.Reader
	lifted        *atomic.Bool
}

func (b liftableBody) Read(p []byte) (int, error) {
	if b.lifted.Load() {
		return b.whole.Read(p)
	}
	return b.ReadCloser.Read(p)
}

// A grpcServer is a *grpc.Server, whose module a program need not have.
type grpcServer interface {
	http.Handler
	Serve(net.Listener) error
	GracefulStop()
}

// freeGRPC puts [RPC] around a gRPC server, and returns any other handler as it is.
func freeGRPC(handler http.Handler) http.Handler {
	if _, ok := handler.(grpcServer); ok {
		return RPC(handler)
	}
	return handler
}

func freeGRPCRoutes(router *mux.Router) {
	_ = router.Walk(func(route *mux.Route, _ *mux.Router, _ []*mux.Route) error { // only this func could fail
		if server, ok := route.GetHandler().(grpcServer); ok {
			route.Handler(RPC(server))
		}
		return nil
	})
}

// grpcUnimplemented is the status of a call to a method that does not exist.
const grpcUnimplemented = "12"

// grpcStatus is the outcome of a gRPC call, whose HTTP status is always 200. It
// is empty if the handler gave none.
func grpcStatus(answer http.Header) string {
	for _, name := range []string{"Grpc-Status", http.TrailerPrefix + "Grpc-Status"} {
		if values := answer[name]; len(values) > 0 {
			return values[0]
		}
	}
	return ""
}

// rpcMethods are the methods that count as routes in the metrics. They are
// bounded, as a proxy answers to any name that a client makes up.
type rpcMethods struct {
	mu    sync.Mutex
	known map[string]bool
}

func (m *rpcMethods) admit(path string) bool {
	const most, longest = 1000, 200
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.known == nil {
		m.known = map[string]bool{}
	}
	if len(m.known) < most && len(path) <= longest {
		m.known[path] = true
	}
	return m.known[path]
}
