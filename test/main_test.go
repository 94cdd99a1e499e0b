// These tests run the whole binary, built with the race detector, on real
// servers and with real signals. They need Linux.
package test

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/jmoiron/sqlx"
	"github.com/redis/go-redis/v9"

	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/test/rig"
)

// slack is what a slow machine may add to a bound.
const slack = 3 * time.Second

var starter, testApp string

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "100") // turns sets the limit
	code := 0
	rig.Main(func(s *rig.Scope) {
		dir := rig.Dir(s)
		starter = rig.Build(s, ".", filepath.Join(dir, "lastcall"), "-race", "-ldflags=-w")
		testApp = rig.Build(s, "test/app", filepath.Join(dir, "myapp"), "-race", "-ldflags=-w")
		code = m.Run()
	})
	os.Exit(code)
}

// need skips a test whose program is not installed, except in CI.
func need(t *testing.T, program string) {
	t.Helper()
	if _, err := exec.LookPath(program); err != nil && os.Getenv("CI") != "" {
		t.Fatal(err)
	} else if err != nil {
		t.Skipf("%v; `sh test/need.sh %s` installs it", err, program)
	}
}

// A site is two servers, and the processes that a test runs on them.
type site struct {
	*testing.T
	env   []string
	redis *redis.Client
	db    *sqlx.DB
}

// turns limits how many tests run at once. The long ones, which only wait, take
// none, and so start first.
var turns = make(chan struct{}, 7)

func takeTurn(t *testing.T) {
	t.Parallel()
	turns <- struct{}{}
	t.Cleanup(func() { <-turns })
}

func newSite(t *testing.T) *site {
	t.Helper()
	takeTurn(t)
	return openSite(t)
}

func newLongSite(t *testing.T) *site {
	t.Helper()
	t.Parallel()
	return openSite(t)
}

func openSite(t *testing.T) *site {
	t.Helper()
	cfg := apptest.Servers(t)
	options, err := redis.ParseURL(cfg.RedisURL)
	rig.Must(t, err)
	s := &site{t, []string{"DATABASE_URL=" + cfg.DatabaseURL, "REDIS_URL=" + cfg.RedisURL}, redis.NewClient(options), sqlx.MustOpen("postgres", cfg.DatabaseURL)}
	t.Cleanup(func() { s.redis.Close(); s.db.Close() })
	return s
}

// useRedis replaces the site's Redis with one that can be broken.
func (s *site) useRedis(args ...string) rig.Redis {
	server := rig.NewRedis(s.T, args...)
	s.env[1], s.redis = server.Env(), server.Client
	return server
}

// usePostgres does the same for its Postgres.
func (s *site) usePostgres() rig.Postgres {
	server := rig.NewPostgres(s.T, "-c", "fsync=off")
	s.env[0], s.db = server.Env(), server.DB
	return server
}

// An instance is a process and its port. The next port is its admin's.
type instance struct {
	*rig.Process
	port int
}

const token = "the-token"

func (s *site) command(program string, port int, env ...string) *exec.Cmd {
	base := []string{"APP_HOST=127.0.0.1", fmt.Sprint("PORT=", port), "API_TOKEN=" + token, "LOG_FORMAT=text"}
	return rig.Command(append(append(base, s.env...), env...), program)
}

// launch starts the test app, and start also waits until it is ready.
func (s *site) launch(env ...string) instance {
	port := rig.Port()
	return instance{rig.Start(s.T, s.command(testApp, port, env...)), port}
}

func (s *site) start(env ...string) instance {
	s.Helper()
	i := s.launch(env...)
	i.Await("INF ready")
	return i
}

func (i instance) do(request, body string) string { return do(i.port, request, body) }

// do returns the status, the headers and the body as one text, or the error.
func do(port int, request, body string, headers ...string) string {
	method, path, _ := strings.Cut(request, " ")
	r, _ := http.NewRequest(method, "http://"+rig.Addr(port)+path, strings.NewReader(body))
	r.Close = true
	r.Header.Set("Authorization", "Bearer "+token)
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	response, err := http.DefaultClient.Do(r)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return fmt.Sprintf("%s %v %s", response.Status, response.Header, text)
}

func inBackground(fn func() string) <-chan string {
	result := make(chan string, 1)
	go func() { result <- fn() }()
	return result
}

// ping enqueues, with a stock client, a task that has no retries.
func (s *site) ping(id, duration string) {
	s.Helper()
	task := asynq.NewTask("worker:ping", fmt.Appendf(nil, `{"duration":%q,"request_id":"for-%s"}`, duration, id))
	_, err := asynq.NewClientFromRedisClient(s.redis).Enqueue(task, asynq.TaskID(id), asynq.MaxRetry(0))
	rig.Must(s.T, err)
}

// gateTasks keeps each ping of the site's programs running until open is called.
func (s *site) gateTasks() (open func()) {
	dir := rig.Dir(s.T)
	s.env = append(s.env, "GATE="+filepath.Join(dir, "gate"))
	return func() { rig.WriteFile(s.T, dir, "gate", "") }
}

// state is a task's state and the attempts it has spent, or "gone".
func (s *site) state(id string) string {
	task, err := asynq.NewInspectorFromRedisClient(s.redis).GetTaskInfo("default", id)
	if errors.Is(err, asynq.ErrTaskNotFound) {
		return "gone"
	} else if err != nil {
		return err.Error()
	}
	return fmt.Sprint(task.State, " ", task.Retried)
}

func (s *site) count(from string) (n int) {
	_ = s.db.Get(&n, "SELECT count(*) FROM "+from) // none while the server is away
	return n
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: %v, want %v", what, got, want)
	}
}

func within(t *testing.T, what string, took, bound time.Duration) {
	t.Helper()
	if took > bound+slack {
		t.Errorf("%s took %v; the bound is %v", what, took, bound)
	}
}

// has checks that text holds the parts in this order, and none that begins with !.
func has(t *testing.T, text string, parts ...string) {
	t.Helper()
	rest := text
	for _, part := range parts {
		var found bool
		unwanted, not := strings.CutPrefix(part, "!")
		if not {
			found = strings.Contains(text, unwanted)
		} else {
			_, rest, found = strings.Cut(rest, part)
		}
		if found == not {
			t.Errorf("want %q in:\n%.3000s", part, text)
			return
		}
	}
}
