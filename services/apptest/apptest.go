// Package apptest runs a program in a test, on a real Postgres and Redis that
// are thrown away afterwards. Tests may run in parallel: each has its own
// database, Redis and ports.
//
//	a := apptest.Start(t, setup)
//	status, _ := a.Do("POST /signup", `{"email":"ada@example.com"}`)
//	a.WaitIdle()
//
// The two servers must be installed, as for development.
package apptest

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/redis/go-redis/v9"

	"github.com/lastcall/lastcall/infra/config"
	"github.com/lastcall/lastcall/infra/logging"
	"github.com/lastcall/lastcall/infra/queue"
	"github.com/lastcall/lastcall/services/api"
	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/internal/backlog"
	"github.com/lastcall/lastcall/services/internal/jobstore"
	"github.com/lastcall/lastcall/services/internal/singleton"
	"github.com/lastcall/lastcall/services/jobs"
	"github.com/lastcall/lastcall/services/scheduler"
	"github.com/lastcall/lastcall/supervisor"
)

// patience is how long a wait may take before it fails the test.
const patience = time.Minute

// An App is one running process of the program.
type App struct {
	URL, AdminURL string
	Addrs         map[string]string // of the program's listeners, by name, such as "127.0.0.1:40123"
	Config        config.Config

	// These are the test's own, so they still work after a drain.
	DB    *sqlx.DB
	Redis *redis.Client
	Queue *queue.Client

	// These are the app's, and close with it.
	Jobs      *jobs.Client
	Schedules *scheduler.Client

	t      testing.TB
	log    transcript
	store  *jobstore.Store // the test's own
	output *logging.Output
	stop   func()
	report func() supervisor.Report
}

// Start runs setup's program on new servers, and returns once it is ready. It is
// drained when the test ends, and its log is shown if the test failed. lastcall's
// settings are the defaults, but for a HEALTH_CHECK_TIMEOUT of 20 s. The program's
// own come from the environment.
func Start(t testing.TB, setup app.Setup) *App {
	t.Helper()
	return StartOn(t, Servers(t), setup)
}

// StartOn is Start with given settings: those of [Servers], changed, or those of
// another App, which makes this one its replica or its successor.
func StartOn(t testing.TB, cfg config.Config, setup app.Setup) *App {
	t.Helper()
	a := &App{Config: cfg, t: t}
	var log *slog.Logger
	log, a.output = logging.New(&a.log, "text", cfg.LogLevel)
	program, err := app.New(cfg, log, setup)
	a.must(err)
	cfg.Services = nil
	cfg.WorkerQueueLimits = nil
	side, err := app.New(cfg, discard, func(*app.App) error { return nil })
	a.must(err)
	t.Cleanup(side.Close)
	a.DB, a.Redis, a.Queue, a.Jobs = side.DB, side.Redis, side.Queue, program.Jobs
	a.Schedules = program.Schedules
	a.store = (*jobstore.Store)(side.Jobs)

	ready := make(chan struct{})
	launch := app.Launch{Signals: make(chan os.Signal), Ready: func() { close(ready) }}
	launch.Admin, err = api.Listen(t.Context(), "127.0.0.1:0")
	a.must(err)
	a.AdminURL = "http://" + launch.Admin.Addr().String()
	if a.Config.Runs("api") {
		launch.API, err = api.Listen(t.Context(), "127.0.0.1:0")
		a.must(err)
		a.URL = "http://" + launch.API.Addr().String()
	}
	a.Addrs, err = program.ListenLocally(t.Context())
	a.must(err)

	var report supervisor.Report
	ctx, stop := context.WithCancel(singleton.WithoutExit(context.Background()))
	done := make(chan struct{})
	go func() {
		defer close(done)
		report = program.Run(ctx, launch)
	}()
	a.stop, a.report = stop, func() supervisor.Report { <-done; return report }
	t.Cleanup(a.cleanUp)
	select {
	case <-ready:
	case <-done:
		a.must(report.Err)
	case <-time.After(patience):
		t.Fatal("the app did not become ready")
	}
	return a
}

func (a *App) must(err error) {
	a.t.Helper()
	if err != nil {
		a.t.Fatal(err)
	}
}

func (a *App) cleanUp() {
	if a.stop != nil { // the test has not looked at the report itself
		if err := a.Drain().Err; err != nil {
			a.t.Error("the app failed: ", err)
		}
	}
	if a.report(); a.t.Failed() {
		a.t.Log("the app's log:\n" + a.Log())
	}
}

// BeginDrain does what SIGTERM would, and returns at once.
func (a *App) BeginDrain() {
	if a.stop != nil {
		a.stop()
	}
}

// Drain does what SIGTERM would, and returns when the app has stopped.
func (a *App) Drain() supervisor.Report {
	a.BeginDrain()
	a.stop = nil
	return a.report()
}

// Do sends a request such as "POST /signup" with a body, which may be empty, and
// returns the answer. It sends API_TOKEN if the settings have one.
func (a *App) Do(request, body string) (status int, answer string) {
	a.t.Helper()
	method, path, _ := strings.Cut(request, " ")
	r, err := http.NewRequestWithContext(context.Background(), method, a.URL+path, strings.NewReader(body))
	if err != nil {
		a.t.Fatal(err)
	}
	if r.Close = true; a.Config.APIToken != "" {
		r.Header.Set("Authorization", "Bearer "+a.Config.APIToken)
	}
	response, err := (&http.Client{Timeout: patience}).Do(r)
	if err != nil {
		a.t.Fatal(err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		a.t.Fatal(err)
	}
	return response.StatusCode, strings.TrimSuffix(string(text), "\n")
}

// WaitIdle returns when no task or job is running or due. It does not wait for
// what is delayed, waits for a retry, is held back by a key, or is in a paused queue.
// It fails the test if work waits in a queue that no worker serves.
func (a *App) WaitIdle() {
	a.t.Helper()
	a.waitIdle()
}

// waitIdle returns when its last look began.
func (a *App) waitIdle() (idleAt time.Time) {
	a.t.Helper()
	const startingTime = 3 * time.Second // of a worker that has yet to make itself known
	served := time.Now()
	quietLooks := 0 // a job may enqueue a task, or a task submit a job, between two
	Eventually(a.t, "the queues are idle", func() bool {
		idleAt = time.Now()
		busy, unserved := a.look()
		if unserved == nil {
			served = time.Now()
		} else if time.Since(served) > startingTime {
			a.t.Fatalf("work waits in %q, which no worker serves; see SERVICES and WORKER_QUEUES", unserved)
		}
		quietLooks++
		if busy {
			quietLooks = 0
		}
		return quietLooks == 3
	})
	return idleAt
}

func (a *App) look() (busy bool, unserved []string) {
	reader := backlog.Reader{Queue: a.Queue, Jobs: a.store} // a new one, which remembers nothing
	all := reader.Read(context.Background())
	if all.RedisErr != nil || all.PostgresErr != nil {
		return true, nil
	}
	for _, q := range all.Queues {
		busy = busy || q.Active+q.Jobs.Running > 0 || q.Pending+q.Jobs.Waiting > 0 && !q.Paused
		if q.Unserved && !q.Paused {
			unserved = append(unserved, q.Name)
		}
	}
	needsTally, err := a.store.NeedsTally(context.Background()) // a parent may be about to wake
	busy = busy || needsTally || err != nil
	return busy || (*jobstore.Store)(a.Jobs).InHand().Load() > 0, unserved
}

// Log returns what the app has logged so far, as text.
func (a *App) Log() string {
	a.output.Flush()
	a.log.mu.Lock()
	defer a.log.mu.Unlock()
	return a.log.text.String()
}

type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

// Eventually waits until a condition holds, and fails the test after a minute.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for began := time.Now(); !holds(); time.Sleep(min(time.Millisecond+time.Since(began)/10, 50*time.Millisecond)) {
		if time.Since(began) > patience {
			t.Fatal("gave up waiting until ", what)
		}
	}
}
