package api_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/gorilla/mux"

	"github.com/lastcall/lastcall/services/api"
)

func showName(w http.ResponseWriter, r *http.Request) {
	fmt.Fprintf(w, "name=%s%s;", mux.Vars(r)["name"], r.PathValue("name"))
}

func TestNoUncleanPathReachesAHandler(t *testing.T) {
	t.Parallel()
	for name, setup := range map[string]func(*api.Server){
		"mux":            func(s *api.Server) { s.Router.HandleFunc("/files/{name:.*}", showName) },
		"UseEncodedPath": func(s *api.Server) { s.Router.UseEncodedPath().HandleFunc("/files/{name:.*}", showName) },
		"subrouter": func(s *api.Server) {
			s.Router.PathPrefix("/files").Subrouter().HandleFunc("/{name:.*}", showName)
		},
		"not found": func(s *api.Server) { s.Router.NotFoundHandler = http.HandlerFunc(showName) },
		"ServeMux": func(s *api.Server) {
			mounted := http.NewServeMux()
			mounted.HandleFunc("/files/{name...}", showName)
			s.Router.PathPrefix("/").Handler(mounted)
		},
		"middleware": func(s *api.Server) {
			s.Middleware = append(s.Middleware, func(http.Handler) http.Handler { return http.HandlerFunc(showName) })
		},
	} {
		server := startBare(t, setup)
		for path, want := range map[string]string{
			"/files/../../x":          "400 Bad|has a . or .. segment",
			"/files/a/..":             "400 Bad",
			"/files/./x":              "400 Bad",
			"/files/%2e%2E/x":         "400 Bad",
			"/files/.%2e%2fx":         "400 Bad",
			"/files/a%2F..%2F..%2Fx":  "400 Bad",
			"/files/..%5cx":           "400 Bad",
			"http://x/files/../x":     "400 Bad",
			"/files//etc/passwd":      "404 Not",
			"/files/.well-known/a..b": "200 OK|name=",
			"/files/.../x.?to=../y":   "200 OK|name=",
		} {
			for _, method := range []string{"GET", "POST"} {
				line := method + " " + path
				wantAll(t, name+": "+line, ask(t, server.addr, line), splitWants(want+"|!Location")...)
			}
		}
	}
}

func TestEmptySegmentsPassWhereAStockRouterLetsThem(t *testing.T) {
	t.Parallel()
	start := func(configure func(*mux.Router)) string {
		return startBare(t, func(s *api.Server) {
			configure(s.Router)
			s.Router.HandleFunc("/files/{name:.*}", showName)
		}).addr
	}
	stock := start(func(*mux.Router) {})
	wantAll(t, "stock", ask(t, stock, "GET /files/%2Fetc"), "404 Not")

	encoded := start(func(r *mux.Router) { r.UseEncodedPath() })
	wantAll(t, "UseEncodedPath", ask(t, encoded, "GET /files/https:%2F%2Fx"), "name=https:%2F%2Fx;")

	unclean := start(func(r *mux.Router) { r.SkipClean(true) })
	wantAll(t, "SkipClean", ask(t, unclean, "GET /files/https://x"), "name=https://x;")
	wantAll(t, "SkipClean", ask(t, unclean, "GET /files/../x"), "400 Bad")
}

func TestARewrittenPathIsCheckedAgain(t *testing.T) {
	t.Parallel()
	server := startBare(t, func(s *api.Server) {
		s.Middleware = append(s.Middleware, func(next http.Handler) http.Handler {
			return http.StripPrefix("/v1", next)
		})
		s.Router.NotFoundHandler = http.HandlerFunc(showName)
	})
	wantAll(t, "stripped", ask(t, server.addr, "GET /v1../x"), "400 Bad")
}
