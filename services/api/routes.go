package api

import (
	"net/http"
	"slices"
	"strings"

	"github.com/gorilla/mux"
)

var methods = []string{
	http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut,
	http.MethodPatch, http.MethodDelete, http.MethodOptions,
}

// routes joins the two routers. A request goes to the application's first,
// unless only built-in routes begin as its path does.
func (s *Server) routes() http.Handler {
	builtin, own := firstSegments(s.Builtin), firstSegments(s.Router)
	ownRoutes := withUploadsCollected(s.Router)
	catchesAll := own[""] || s.Router.NotFoundHandler != nil || s.Router.MethodNotAllowedHandler != nil
	for _, router := range []*mux.Router{s.Router, s.Builtin} {
		router.SkipClean(true) // a redirect would turn a POST into a GET; see pathRules
		router.Use(nameRoute)
	}
	s.Builtin.NotFoundHandler = http.HandlerFunc(s.refuse)
	s.Builtin.MethodNotAllowedHandler = s.Builtin.NotFoundHandler
	if s.Router.NotFoundHandler == nil {
		s.Router.NotFoundHandler = s.Builtin
	}
	if s.Router.MethodNotAllowedHandler == nil {
		s.Router.MethodNotAllowedHandler = s.Builtin
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		segment := firstSegment(r.URL.Path)
		if builtin[segment] && (catchesAll && s.onlyBuiltin(r) || !catchesAll && !own[segment]) {
			s.Builtin.ServeHTTP(w, r)
		} else {
			ownRoutes.ServeHTTP(w, r)
		}
	})
}

// onlyBuiltin reports whether the application would answer r with a catch-all,
// though a built-in route is meant for it.
func (s *Server) onlyBuiltin(r *http.Request) bool {
	if route := match(s.Router, r); route != nil {
		if template, _ := route.GetPathTemplate(); firstSegment(template) == firstSegment(r.URL.Path) {
			return false
		}
	}
	trial := *r
	if r.Method == http.MethodHead {
		trial.Method = http.MethodGet
	}
	return match(s.Builtin, &trial) != nil
}

func match(router *mux.Router, r *http.Request) *mux.Route {
	var m mux.RouteMatch
	if router.Match(r, &m) && m.MatchErr == nil {
		return m.Route
	}
	return nil
}

func firstSegment(path string) string {
	segment, _, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
	return segment
}

// firstSegments has "" for a route that could match any.
func firstSegments(router *mux.Router) map[string]bool {
	segments := map[string]bool{}
	_ = router.Walk(func(route *mux.Route, _ *mux.Router, _ []*mux.Route) error { // only this func could fail
		template, _ := route.GetPathTemplate()
		if segment := firstSegment(template); strings.Contains(segment, "{") {
			segments[""] = true
		} else {
			segments[segment] = true
		}
		return nil
	})
	return segments
}

// nameRoute tells the exchange which route has taken its request.
func nameRoute(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		template, _ := mux.CurrentRoute(r).GetPathTemplate()
		serveAs(template, next, w, r)
	})
}

// namingRoutes is nameRoute for a handler that is not ours to change.
func (s *Server) namingRoutes(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { serveAs(s.routeOf(r), next, w, r) })
}

func serveAs(template string, next http.Handler, w http.ResponseWriter, r *http.Request) {
	x := exchangeOf(r.Context())
	if x == nil {
		next.ServeHTTP(w, r)
		return
	}
	x.setRoute(template)
	x.item.Rename(r.Method, template)
	defer func() {
		if r.Pattern != "" { // a mounted http.ServeMux knows better
			x.setRoute(pathOf(r.Pattern))
		}
	}()
	next.ServeHTTP(w, r)
}

// routeOf is the template of the Handler's route for r. It is "*" for a handler
// whose routes cannot be seen.
func (s *Server) routeOf(r *http.Request) string {
	switch router := s.Handler.(type) {
	case *mux.Router:
		if route := match(router, r); route != nil {
			template, _ := route.GetPathTemplate()
			return template
		}
	case *http.ServeMux:
		if _, pattern := router.Handler(r); pattern != "" {
			return pathOf(pattern)
		}
	default:
		return "*"
	}
	return unmatched
}

const unmatched = "unmatched"

// pathOf takes the method and the host off a pattern of http.ServeMux.
func pathOf(pattern string) string { return pattern[max(strings.IndexByte(pattern, '/'), 0):] }

// refuse answers what no route took. mux would send no Allow, refuse HEAD where
// GET works, and under a subrouter say 404 for a wrong method.
func (s *Server) refuse(w http.ResponseWriter, r *http.Request) {
	var allowed []string
	for _, method := range methods {
		trial := *r
		trial.Method = method
		for _, router := range []*mux.Router{s.Router, s.Builtin} {
			if match(router, &trial) == nil {
				continue
			}
			if method == http.MethodGet && r.Method == http.MethodHead {
				router.ServeHTTP(w, &trial) // net/http drops the body
				return
			}
			allowed = append(allowed, method)
			if method == http.MethodGet {
				allowed = append(allowed, http.MethodHead)
			}
			break
		}
	}
	if allowed == nil {
		Error(w, http.StatusNotFound, "not found")
		return
	}
	w.Header().Set("Allow", strings.Join(slices.Compact(allowed), ", "))
	Error(w, http.StatusMethodNotAllowed, "method not allowed")
}
