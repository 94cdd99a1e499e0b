package app_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lastcall/lastcall/infra/config"
	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/services/worker"
	"github.com/lastcall/lastcall/supervisor"
)

func wantInOrder(t *testing.T, text string, parts ...string) {
	t.Helper()
	rest := text
	for _, part := range parts {
		var found bool
		if _, rest, found = strings.Cut(rest, part); !found {
			t.Errorf("want %q, in its order, in:\n%s", part, text)
			return
		}
	}
}

func TestAResourceMayHaveTheNameOfTheRoot(t *testing.T) {
	t.Parallel()
	a := apptest.Start(t, func(a *app.App) error {
		a.Resource(app.Closer("app", func() {}))
		return nil
	})
	if err := a.Drain().Err; err != nil || strings.Count(a.Log(), ` app="stopped in`) != 1 {
		t.Error("the report does not have it once:", err)
	}
}

func TestResourcesOpenFirstAndCloseLastInReverse(t *testing.T) {
	t.Parallel()
	cfg := apptest.Servers(t)
	cfg.Services, cfg.LogLevel = []string{"worker"}, slog.LevelDebug
	began := make(chan struct{})
	a := apptest.StartOn(t, cfg, func(a *app.App) error {
		for _, name := range []string{"first", "second"} {
			a.Resource(supervisor.Child{Name: name, Service: supervisor.Func(func(ctx context.Context, ready func()) error {
				a.Log.Info(name + " opened")
				ready()
				<-ctx.Done()
				a.Log.Info(name + " closed")
				return nil
			})})
		}
		a.Resource(app.Closer("plain", func() { a.Log.Info("plain closed") }))
		a.Resource(app.Closer("flushing", func(ctx context.Context) error {
			a.Log.Info("flushing closed", "context", ctx.Err())
			return nil
		}))
		a.Resource(app.Closer("failing", func() error { return io.ErrShortWrite }))
		worker.Handle(a.Tasks, "t", func(ctx context.Context, _ struct{}) error {
			close(began)
			<-worker.Draining(ctx)
			return nil
		})
		return nil
	})
	if _, err := a.Queue.Enqueue(t.Context(), "t", nil); err != nil {
		t.Fatal(err)
	}
	<-began
	if err := a.Drain().Err; !errors.Is(err, io.ErrShortWrite) {
		t.Error("the report's error:", err)
	}
	wantInOrder(t, a.Log(), "first opened", "second opened", "migration applied", "worst_case_drain=57s",
		"task completed", "database closed", "flushing closed context=<nil>", "plain closed", "second closed", "first closed",
		"shutdown complete", `first="stopped in`, `failing="failed in`)

	var stored string
	if err := a.DB.Get(&stored, "SELECT coalesce(max(shutdown::text), '') FROM lastcall_instances"); err != nil {
		t.Fatal(err)
	}
	if !reportWasTooSlow.MatchString(a.Log()) {
		wantInOrder(t, stored, `"failed":true`, `"service":"first"`, `"service":"worker"`)
	}
}

// An exit waits only 300 ms for each of the two writes of its report, and logs it if that was too little.
var reportWasTooSlow = regexp.MustCompile(
	`report (was not stored|lacks the resources) error=.*(deadline exceeded|canceling statement|closed network)`)

func TestAResourceThatCannotOpenStopsTheStart(t *testing.T) {
	t.Parallel()
	cfg := config.Defaults()
	cfg.Env, cfg.DatabaseURL, cfg.RedisURL = config.Development, "postgres:///unused", "unix:///unused"
	closed := false
	a, err := app.New(cfg, slog.New(slog.DiscardHandler), func(a *app.App) error {
		a.Resource(app.Closer("client", func() { closed = true }))
		a.Resource(supervisor.Child{Name: "proxy", Service: supervisor.Func(func(context.Context, func()) error {
			return os.ErrPermission
		})})
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	report := a.Run(t.Context(), app.Launch{Signals: make(chan os.Signal)})
	if fmt.Sprint(report.Err) != "app/proxy: permission denied" || !closed {
		t.Error(report.Err, closed)
	}
}

func TestDrainsAndResourcesShareTheGracePeriod(t *testing.T) {
	t.Parallel()
	cfg := apptest.Servers(t)
	cfg.ShutdownGracePeriod = 22 * time.Second
	a := apptest.StartOn(t, cfg, func(a *app.App) error {
		idle := app.Closer("", func() {}).Service
		a.Resource(supervisor.Child{Name: "slow", Service: idle, StopTimeout: 15 * time.Second})
		a.Resource(supervisor.Child{Name: "usual", Service: idle})
		a.Add(supervisor.Child{Name: "mine", Service: idle, StopTimeout: time.Minute})
		return nil
	})
	budgets := map[string]time.Duration{}
	for _, s := range a.Drain().Services {
		budgets[strings.TrimPrefix(s.Path, "app/")] = s.Budget
	}
	if got := fmt.Sprint(budgets["slow"], budgets["usual"], budgets["worker"], budgets["mine"]); got != "7.5s 2.5s 10s 10s" {
		t.Error(got)
	}
	wantInOrder(t, a.Log(), "worst_case_drain=22s")
}

func TestMistakesInPartsAreFoundAtTheStart(t *testing.T) {
	t.Parallel()
	cfg := config.Defaults()
	cfg.DatabaseURL, cfg.RedisURL = "postgres:///unused", "unix:///unused"
	check := func(context.Context) error { return nil }
	run := func(context.Context, []string) error { return nil }
	_, err := app.New(cfg, slog.New(slog.DiscardHandler), func(a *app.App) error {
		a.Add(app.Closer("mail", func() {}))
		for _, name := range []string{"fine", "Mail", "database", "a/b"} {
			a.Resource(app.Closer(name, func() {}))
		}
		a.Resource(app.Closer("nothing", (func())(nil)))
		a.Serve("mail", "127.0.0.1:9001", http.NewServeMux())
		a.Serve("a,b", "127.0.0.1:9002", http.NewServeMux())
		for _, name := range []string{"fine", "twice", "twice", "redis", ""} {
			a.Check(name, check)
		}
		a.Check("nothing", nil)
		for _, name := range []string{"fine", "twice", "twice", "migrate", "help", "-x", "two words"} {
			a.Command(name, "", run)
		}
		a.Command("nothing", "", nil)
		return nil
	})
	text := fmt.Sprint(err)
	wantInOrder(t, text, `resource "Mail"`, `resource "database"`, `resource "a/b"`, `resource "nothing"`,
		`listener "mail"`, `listener "a,b"`,
		`check "twice"`, `check "redis"`, `check ""`, `check "nothing"`,
		`command "twice"`, `command "migrate"`, `command "help"`, `command "-x"`, `command "two words"`, `command "nothing"`)
	if strings.Contains(text, "fine") {
		t.Error(text)
	}
}

func adminPage(t *testing.T, a *apptest.App, path string) string {
	t.Helper()
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, a.AdminURL+path, nil)
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	page, _ := io.ReadAll(response.Body)
	return string(page)
}

func TestAFailingCheckShowsItsErrorOnlyToOperators(t *testing.T) {
	t.Parallel()
	var broken atomic.Bool
	a := apptest.Start(t, func(a *app.App) error {
		for name, fail := range map[string]func() error{
			"errs":   func() error { return errors.New("<secret>") },
			"panics": func() error { panic("secret") },
			"quits":  func() error { runtime.Goexit(); return nil },
			"sound":  func() error { return nil },
		} {
			a.Check(name, func(context.Context) error {
				if broken.Load() {
					return fail()
				}
				return nil
			})
		}
		return nil
	})
	wantInOrder(t, fmt.Sprintln(a.Do("GET /health", "")),
		`200 {"status":{"database":"up","errs":"up","panics":"up","quits":"up","redis":"up","sound":"up"},"checked":`)

	broken.Store(true)
	public := fmt.Sprintln(a.Do("GET /health", ""))
	wantInOrder(t, public, `503 {"status":{"database":"up","errs":"down","panics":"down","quits":"down","redis":"up","sound":"up"}`)
	if strings.Contains(public, "secret") {
		t.Error(public)
	}
	wantInOrder(t, fmt.Sprintln(a.Do("GET /readyz", "")), "200")
	wantInOrder(t, adminPage(t, a, "/metrics"), `lastcall_check_up{check="errs"} 0`, `lastcall_check_up{check="sound"} 1`)
	wantInOrder(t, adminPage(t, a, "/"), "Checks", "&lt;secret&gt;")
	wantInOrder(t, a.Log(), "the check errs", "<secret>")
}

func TestChecksRunSideBySideAndOneThatHangsIsCalledOnce(t *testing.T) {
	t.Parallel()
	cfg := apptest.Servers(t)
	cfg.HealthCheckTimeout = 5 * time.Second
	var calls atomic.Int32
	release, meeting := make(chan struct{}), make(chan struct{})
	free := sync.OnceFunc(func() { close(release) })
	defer free()
	a := apptest.StartOn(t, cfg, func(a *app.App) error {
		a.Check("hangs", func(context.Context) error {
			calls.Add(1)
			<-release
			return nil
		})
		for _, name := range []string{"left", "right"} { // each passes only while the other runs
			a.Check(name, func(ctx context.Context) error {
				select {
				case meeting <- struct{}{}:
				case <-meeting:
				case <-ctx.Done():
				}
				return ctx.Err()
			})
		}
		return nil
	})
	for range 20 {
		wantInOrder(t, fmt.Sprintln(a.Do("GET /health", "")), "503", `"hangs":"down","left":"up"`, `"right":"up"`)
	}
	if calls.Load() != 1 {
		t.Error("calls:", calls.Load())
	}
	free()
	apptest.Eventually(t, "the check is up again", func() bool {
		status, _ := a.Do("GET /health", "")
		return status == http.StatusOK
	})
}
