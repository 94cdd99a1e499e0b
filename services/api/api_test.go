package api_test

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/lastcall/lastcall/services/api"
	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/apptest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// send returns the status line, the headers and the body as one text.
func send(t *testing.T, method, url string, body io.Reader, headers ...string) string {
	t.Helper()
	r, _ := http.NewRequest(method, url, body)
	r.Close = true
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	response, err := http.DefaultClient.Do(r)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	var text strings.Builder
	if err := response.Write(&text); err != nil {
		return err.Error()
	}
	return text.String()
}

func wantAll(t *testing.T, what, got string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if unwanted, not := strings.CutPrefix(want, "!"); strings.Contains(got, unwanted) == not {
			t.Errorf("%s: want %q in:\n%.600s", what, want, got)
		}
	}
}

func routes(a *app.App) error {
	a.Router.HandleFunc("/echo", func(w http.ResponseWriter, r *http.Request) {
		var body struct{ Text string }
		if api.Decode(w, r, &body) {
			api.JSON(w, http.StatusOK, body)
		}
	}).Methods(http.MethodPost)
	a.Router.HandleFunc("/panic", func(http.ResponseWriter, *http.Request) { panic("a secret") })
	a.Router.HandleFunc("/fail", func(w http.ResponseWriter, r *http.Request) { api.Fail(w, r, errors.New("a secret")) })
	a.Router.HandleFunc("/half", func(w http.ResponseWriter, _ *http.Request) {
		_ = http.NewResponseController(w).Flush()
		panic("late")
	})
	v1 := a.Router.PathPrefix("/v1").Subrouter()
	v1.HandleFunc("/a", func(http.ResponseWriter, *http.Request) {}).Methods(http.MethodGet)
	v1.HandleFunc("/b", func(http.ResponseWriter, *http.Request) {}).Methods(http.MethodPut)
	return nil
}

func TestAnswers(t *testing.T) {
	t.Parallel()
	a := apptest.Start(t, routes)
	huge := `{"text":"` + strings.Repeat("x", 1<<20) + `"}`
	for _, c := range []struct{ request, kind, body, want string }{
		{"GET /health", "", "", `200|"status":{"database":"up","redis":"up"},"checked":"`},
		{"HEAD /livez", "", "", "200 OK"},
		{"GET /readyz", "", "", "200 OK"},
		{"GET /worker/status", "", "", `"scheduler":"connected","queues":["critical","default","low"]`},
		{"POST /echo", "application/x-www-form-urlencoded", `{"text":"hi"}`, `200|{"Text":"hi"}`},
		{"POST /echo", "Application/JSON; charset=utf-8", "\uFEFF{\"text\":\"hi\"}\r\n", `200|"hi"`},
		{"POST /echo", "", "", "200 OK"},
		{"POST /echo", "text/xml", `<a/>`, `415|{"error":`},
		{"POST /echo", "", `text=hi`, "400|not valid JSON"},
		{"POST /echo", "", `{"txet":"hi"}`, `400|unknown field \"txet\"`},
		{"POST /echo", "", `{"text":1}`, "400|cannot be a JSON number|!Go "},
		{"POST /echo", "", `{}{}`, "400|text after"},
		{"POST /echo", "", "{\"text\":\"\xff\"}", "400|UTF-8"},
		{"POST /echo", "", strings.Repeat("[", 100_000), "400|depth"},
		{"POST /echo", "", huge, "413|1048576 bytes"},
		{"GET /echo", "", "", `405|Allow: POST|{"error":`},
		{"POST /health", "", "", "405|Allow: GET, HEAD"},
		{"POST /v1/a", "", "", "405|Allow: GET, HEAD"},
		{"POST //echo", "", "", `404|{"error":"not found"}|X-Request-Id: `},
		{"GET /panic", "", "", `500|{"error":"internal error"}|!secret`},
		{"GET /fail", "", "", `500|!secret`},
		{"GET /half", "", "", "unexpected EOF"},
	} {
		method, path, _ := strings.Cut(c.request, " ")
		wantAll(t, c.request, send(t, method, a.URL+path, strings.NewReader(c.body), "Content-Type", c.kind), strings.Split(c.want, "|")...)
	}
	for range 20 { // the refusal reaches a client that is still sending
		wantAll(t, "far too large", send(t, "POST", a.URL+"/echo", strings.NewReader(strings.Repeat(huge, 8))), "413")
	}
	wantAll(t, "chunked", send(t, "POST", a.URL+"/echo", io.MultiReader(strings.NewReader(huge))), "413")
	wantAll(t, "own ID", send(t, "GET", a.URL+"/health?key=hunter2", nil, "X-Request-ID", "mine", "Origin", "https://a.example"), "X-Request-Id: mine", "!Access-Control")
	wantAll(t, "long ID", send(t, "GET", a.URL+"/health", nil, "X-Request-ID", strings.Repeat("x", 200)), "X-Request-Id: ", "!xxxx")
	a.Drain()
	wantAll(t, "the log", a.Log(), "path=/health status=200", "request_id=mine", "panic: a secret", `error="a secret"`, "!hunter2")
}

func TestOwnRoutesWinButACatchAllHidesNoProbe(t *testing.T) {
	t.Parallel()
	cfg := apptest.Servers(t)
	cfg.CORSOrigins = []string{"https://a.example"}
	a := apptest.StartOn(t, cfg, func(a *app.App) error {
		says := func(text string) http.HandlerFunc {
			return func(w http.ResponseWriter, _ *http.Request) { api.JSON(w, http.StatusOK, text) }
		}
		a.Router.Handle("/jobs/search", says("mine"))
		a.Router.Handle("/health", says("mine"))
		a.Router.PathPrefix("/").Handler(says("catch-all"))
		return nil
	})
	for path, want := range map[string]string{"/jobs/search": "mine", "/health": "mine", "/livez": "alive", "/jobs": `{"jobs":[]}`, "/other": "catch-all", "/worker/other": "catch-all"} {
		wantAll(t, path, send(t, "GET", a.URL+path, nil), want)
	}
	wantAll(t, "listed origin", send(t, "GET", a.URL+"/x", nil, "Origin", "https://a.example"), "Access-Control-Allow-Origin: https://a.example")
	wantAll(t, "other origin", send(t, "GET", a.URL+"/x", nil, "Origin", "https://b.example"), "!Access-Control-Allow-Origin")
}

func TestGuard(t *testing.T) {
	development, production := api.Guard{Development: true}, api.Guard{Token: "t", Basic: true}
	for name, c := range map[string]struct {
		guard  api.Guard
		header string
		want   int
	}{
		"development":         {development, "", 200},
		"same origin":         {development, "Origin: http://localhost:8080", 200},
		"other origin":        {development, "Origin: http://localhost:3000", 403},
		"other site":          {development, "Sec-Fetch-Site: cross-site", 403},
		"foreign host":        {development, "Host: evil.example", 403},
		"foreign peer":        {development, "Peer: 192.0.2.1:1", 403},
		"token in dev":        {api.Guard{Development: true, Token: "t"}, "", 401},
		"no token set":        {api.Guard{}, "Authorization: Bearer ", 401},
		"none given":          {production, "", 401},
		"wrong":               {production, "Authorization: Bearer tt", 401},
		"bearer":              {production, "Authorization: bearer t", 200},
		"basic":               {production, "Authorization: Basic OnQ=", 200},
		"basic, other origin": {production, "Authorization: Basic OnQ=|Origin: https://evil.example", 403},
	} {
		r, w := httptest.NewRequest(http.MethodGet, "http://localhost:8080/jobs", nil), httptest.NewRecorder()
		r.RemoteAddr = "127.0.0.1:1"
		for line := range strings.SplitSeq(c.header, "|") {
			switch name, value, _ := strings.Cut(line, ": "); name {
			case "Host":
				r.Host = value
			case "Peer":
				r.RemoteAddr = value
			default:
				r.Header.Set(name, value)
			}
		}
		if c.guard.Protect(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})).ServeHTTP(w, r); w.Code != c.want {
			t.Errorf("%s: %d %s", name, w.Code, w.Body)
		}
	}
}

func TestAMountedDefaultMuxPublishesNothingOfOurs(t *testing.T) {
	t.Parallel()
	a := apptest.Start(t, func(a *app.App) error {
		own := http.NewServeMux()
		own.Handle("/", http.DefaultServeMux)
		own.HandleFunc("GET /users/{id}", func(http.ResponseWriter, *http.Request) {})
		a.Router.PathPrefix("/").Handler(own)
		a.Use(func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { w.Header().Set("Wrapped", "yes"); next.ServeHTTP(w, r) })
		})
		return nil
	})
	for path, want := range map[string]string{"/debug/pprof/": "404", "/debug/vars": "404", "/debug/requests": "404", "/users/7": "200"} {
		wantAll(t, path, send(t, "GET", a.URL+path, nil), "HTTP/1.1 "+want, "Wrapped: yes")
	}
	wantAll(t, "metrics", send(t, "GET", a.AdminURL+"/metrics", nil), `route="/users/{id}"`)
	for _, path := range []string{"", "heap", "profile?seconds=1"} {
		wantAll(t, path, send(t, "GET", a.AdminURL+"/debug/pprof/"+path, nil), "200 OK")
	}
}
