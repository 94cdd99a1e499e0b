package api

import (
	"net/http"
	"net/url"
	"strings"

	"github.com/gorilla/mux"
)

// pathRules refuse the paths that a stock router keeps from its handlers with a
// redirect. With them, {name:.*} is never "../x" or "/x".
type pathRules struct {
	allowEmpty  bool // the application has called SkipClean
	encodedPath bool // and UseEncodedPath, so %2F divides no segments
}

// pathRulesOf reads the settings of router, which only its routes show.
func pathRulesOf(router *mux.Router) pathRules {
	scratch := *router // so that router gains no route
	route := scratch.NewRoute().Path("/a%2Fb")
	probe := &http.Request{URL: &url.URL{Path: "/a/b", RawPath: "/a%2Fb"}}
	return pathRules{allowEmpty: route.SkipClean(), encodedPath: route.Match(probe, &mux.RouteMatch{})}
}

func (rules pathRules) enforce(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case hasDotSegment(r.URL.Path):
			Error(w, http.StatusBadRequest, "the path has a . or .. segment")
		case !rules.allowEmpty && rules.hasEmptySegment(r.URL):
			Error(w, http.StatusNotFound, "not found")
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// hasDotSegment takes a decoded path, so it finds %2e%2e and ..%2f as well. A
// backslash divides segments for browsers and for Windows.
func hasDotSegment(path string) bool {
	if !strings.Contains(path, ".") {
		return false
	}
	for segment := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' || r == '\\' }) {
		if segment == "." || segment == ".." {
			return true
		}
	}
	return false
}

func (rules pathRules) hasEmptySegment(u *url.URL) bool {
	if rules.encodedPath {
		return strings.Contains(u.EscapedPath(), "//")
	}
	return strings.Contains(u.Path, "//")
}
