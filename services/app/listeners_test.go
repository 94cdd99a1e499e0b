package app_test

import (
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/mux"

	"github.com/lastcall/lastcall/infra/config"
	"github.com/lastcall/lastcall/services/api"
	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/apptest"
)

// startListening also returns the URLs of the listeners.
func startListening(t *testing.T, cfg config.Config, setup func(*app.App)) (*apptest.App, map[string]string) {
	t.Helper()
	a := apptest.StartOn(t, cfg, func(a *app.App) error {
		setup(a)
		return nil
	})
	urls := map[string]string{}
	for name, addr := range a.Addrs {
		urls[name] = "http://" + addr
	}
	return a, urls
}

// fetch returns the answer as text, or the error.
func fetch(method, url, body string) string {
	r, _ := http.NewRequest(method, url, strings.NewReader(body))
	r.Close = true
	r.Header.Set("Origin", "https://example.com")
	response, err := http.DefaultClient.Do(r)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return fmt.Sprint(response.Status, " ", response.Header, " ", string(text), " ", err)
}

// wantParts checks that text has each part, and none that begins with !.
func wantParts(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if part, unwanted := strings.CutPrefix(part, "!"); strings.Contains(text, part) == unwanted {
			t.Errorf("%q is there: %v, in:\n%.3000s", part, unwanted, text)
		}
	}
}

func TestAListenerHasTheAPIsGuardsAndNoneOfItsRoutes(t *testing.T) {
	t.Parallel()
	cfg := apptest.Servers(t)
	cfg.CORSOrigins, cfg.MaxBodyBytes = []string{"*"}, 10
	hello := func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") }
	a, urls := startListening(t, cfg, func(a *app.App) {
		a.Router.HandleFunc("/own", hello)
		a.Use(func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Used", "yes")
				next.ServeHTTP(w, r)
			})
		})
		hooks := http.NewServeMux()
		hooks.HandleFunc("POST /hooks/{from}", hello)
		hooks.HandleFunc("/panic", func(http.ResponseWriter, *http.Request) { panic("on purpose") })
		a.Serve("hooks", ":9090", hooks)
		router := mux.NewRouter()
		router.HandleFunc("/users/{id}", hello)
		a.Serve("router", ":9091", router)
		a.Serve("func", ":9092", http.HandlerFunc(hello))
	})

	wantParts(t, fetch("GET", a.URL+"/own", ""), "200 OK", "Used", "Access-Control")
	wantParts(t, fetch("POST", urls["hooks"]+"/hooks/a", ""), "hello", "X-Request-Id", "!Used", "!Access-Control")
	wantParts(t, fetch("POST", urls["hooks"]+"/hooks/a", "eleven byte"), "413")
	wantParts(t, fetch("GET", urls["hooks"]+"/panic", ""), "500", "internal error")
	wantParts(t, fetch("GET", urls["router"]+"/users/7", ""), "hello")
	wantParts(t, fetch("GET", urls["func"]+"/anything", ""), "hello")
	wantParts(t, fetch("GET", a.URL+"/users/7", ""), "404")
	for _, path := range []string{"/own", "/readyz", "/health", "/jobs"} {
		wantParts(t, fetch("GET", urls["hooks"]+path, "")+fetch("GET", urls["router"]+path, ""), "404", "!200 OK", "!401 U")
	}

	r, _ := http.NewRequest(http.MethodGet, a.AdminURL+"/metrics", nil)
	r.Close = true
	r.Header.Set("Authorization", "Bearer "+cfg.APIToken)
	response, err := http.DefaultClient.Do(r)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	metrics, _ := io.ReadAll(response.Body)
	wantParts(t, string(metrics), `route="hooks:/hooks/{from}"`, `route="router:/users/{id}"`, `route="func:*"`,
		`route="hooks:unmatched"`, `route="/own"`, `service="app/hooks",state="running"`)
	wantParts(t, a.Log(), "request listener=hooks method=POST path=/hooks/a status=200", "on purpose")
}

func TestAListenerDrainsAndIsReported(t *testing.T) {
	t.Parallel()
	cfg := apptest.Servers(t)
	cfg.Services, cfg.APIShutdownTimeout = []string{"hooks"}, 5*time.Second
	began := make(chan struct{})
	a, urls := startListening(t, cfg, func(a *app.App) {
		routes := http.NewServeMux()
		routes.HandleFunc("/polite", func(w http.ResponseWriter, r *http.Request) {
			began <- struct{}{}
			<-api.Draining(r.Context())
			fmt.Fprint(w, "goodbye ", a.DB.PingContext(r.Context()))
		})
		routes.HandleFunc("/stubborn", func(_ http.ResponseWriter, r *http.Request) {
			began <- struct{}{}
			<-r.Context().Done()
		})
		a.Serve("hooks", ":9090", routes)
		a.Serve("other", ":9090", routes)
	})
	polite, stubborn := make(chan string), make(chan string)
	go func() { polite <- fetch("GET", urls["hooks"]+"/polite", "") }()
	go func() { stubborn <- fetch("GET", urls["hooks"]+"/stubborn", "") }()
	<-began
	<-began
	if err := a.Drain().Err; err != nil {
		t.Error(err)
	}
	wantParts(t, <-polite, "goodbye <nil>")
	wantParts(t, <-stubborn, "EOF")
	wantParts(t, a.Log(), "worst_case_drain=7s", "not selected by SERVICES service=other", "!listener=other",
		`timed out listener=hooks cut="GET /stubborn"`, `hooks="`, "1 finished, 1 cut")
}

func TestAnAddressInUseFailsTheStart(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	cfg := apptest.Servers(t)
	cfg.Services, cfg.AdminAddr = []string{"hooks"}, ""
	a, err := app.New(cfg, slog.New(slog.DiscardHandler), func(a *app.App) error {
		a.Serve("hooks", taken.Addr().String(), http.NotFoundHandler())
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	report := a.Run(t.Context(), app.Launch{Signals: make(chan os.Signal)})
	wantParts(t, fmt.Sprint(report.Err), "app/hooks", "choose another port")
}

func TestMistakesInListeners(t *testing.T) {
	cfg := config.Defaults()
	cfg.DatabaseURL, cfg.RedisAddr = "postgres://unused/app", "unused:1"
	cfg.Host, cfg.AdminAddr = "127.0.0.1", ":8081"
	fine := http.NotFoundHandler()
	_, err := app.New(cfg, slog.New(slog.DiscardHandler), func(a *app.App) error {
		a.Serve("none", ":9001", nil)
		a.Serve("typed", ":9002", (*http.ServeMux)(nil))
		a.Serve("func", ":9003", http.HandlerFunc(nil))
		a.Serve("shared", ":9004", a.Router)
		a.Serve("bare", "9005", fine)
		a.Serve("large", ":99999", fine)
		a.Serve("empty", "", fine)
		a.Serve("onapi", ":8080", fine)
		a.Serve("onadmin", "127.0.0.1:8081", fine)
		a.Serve("twin", "0.0.0.0:9001", fine)
		a.Serve("fine1", "127.0.0.1:9006", fine)
		a.Serve("fine2", "127.0.0.2:9006", fine)
		a.Serve("fine3", ":0", fine)
		a.Serve("fine4", ":0", fine)
		return nil
	})
	wantParts(t, fmt.Sprint(err), "!fine",
		`"none": its handler is nil`, `"typed": its handler is nil`, `"func": its handler is nil`, `"shared": a.Router`,
		`"9005" is not an address`, `":99999" is not`, `"" is not`,
		":8080 is taken by the API", "8081 is taken by ADMIN_ADDR", `9001 is taken by listener "none"`)
}
