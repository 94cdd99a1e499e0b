package api

import (
	"net/http"
	"regexp"
	"strings"
	"sync"
)

// rpcPath is /package.Service/Method, or /Service/Method.
var rpcPath = regexp.MustCompile(`^/(\w+(\.\w+)+|[A-Z]\w*)/\w+$`)

// isRPC reports whether r is a call of gRPC, or a stream of Connect. Its body is
// a series of messages with no end in size or time, so no limit is put on it.
// Any client can send such a content type, which is why the path must be a
// method's too, and not one that a route takes with a variable.
func (s *Server) isRPC(r *http.Request) bool {
	if r.ProtoMajor != 2 || r.Method != http.MethodPost {
		return false
	}
	kind := r.Header.Get("Content-Type")
	if !strings.HasPrefix(kind, "application/grpc") && !strings.HasPrefix(kind, "application/connect+") {
		return false
	}
	return rpcPath.MatchString(r.URL.Path) && !strings.Contains(firstSegment(s.routeOf(r)), "{")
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
