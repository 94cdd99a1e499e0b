package app_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/lastcall/lastcall/infra/config"
	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/services/jobs"
	"github.com/lastcall/lastcall/services/worker"
	"github.com/lastcall/lastcall/supervisor"
)

// The test binary is also the program that these tests kill. It reads the names
// of dead instances from its input, and dies with that.
func init() {
	instance := os.Getenv("RECOVERY_INSTANCE")
	if instance == "" {
		return
	}
	cfg := config.Defaults()
	cfg.DatabaseURL, cfg.RedisURL = os.Getenv("DATABASE_URL"), os.Getenv("REDIS_URL")
	cfg.Services, cfg.AdminAddr = []string{"worker", "only"}, ""
	cfg.WorkerQueues = config.Queues{os.Getenv("QUEUE"): 1}
	a, err := app.New(cfg, slog.New(slog.NewTextHandler(os.Stdout, nil)), endlessWork)
	if err != nil {
		panic(err)
	}
	dead := make(chan string)
	go func() {
		for {
			var name string
			if _, err := fmt.Scanln(&name); err != nil {
				os.Exit(3)
			}
			dead <- name
		}
	}()
	os.Exit(a.Run(context.Background(), app.Launch{}.AsChild(instance, dead)).ExitCode())
}

func endlessWork(a *app.App) error {
	worker.Handle(a.Tasks, "endless", func(ctx context.Context, name string) error {
		a.Log.Info("began " + name)
		<-ctx.Done()
		return ctx.Err()
	})
	a.Singleton(supervisor.Child{Name: "only", Service: supervisor.Func(func(ctx context.Context, _ func()) error {
		<-ctx.Done()
		return nil
	})})
	return nil
}

// A crashSite is an app with no worker, and the workers that a test starts beside it.
type crashSite struct {
	*apptest.App
	t *testing.T
}

func newCrashSite(t *testing.T) crashSite {
	t.Parallel()
	cfg := apptest.Servers(t)
	cfg.Services = []string{"api"}
	return crashSite{apptest.StartOn(t, cfg, endlessWork), t}
}

// add enqueues "task-NAME" and submits "job-NAME".
func (s crashSite) add(name string) {
	s.t.Helper()
	if _, err := s.Queue.Enqueue(s.t.Context(), "endless", "task-"+name, asynq.TaskID(name), asynq.MaxRetry(0)); err != nil {
		s.t.Fatal(err)
	}
	if _, err := s.Jobs.Submit(s.t.Context(), "endless", "job-"+name); err != nil {
		s.t.Fatal(err)
	}
}

// state is that of the task and the job that add made, with their crashes.
func (s crashSite) state(name string) string {
	var job string
	_ = s.DB.Get(&job, `SELECT concat_ws(' ', status, crashes, attempts) FROM lastcall_jobs WHERE payload::text = $1`,
		`"job-`+name+`"`)
	task := s.Redis.HGetAll(s.t.Context(), "asynq:{default}:t:"+name).Val()
	return strings.TrimSpace("job " + job + ", task " + task["state"] + " " + task["crashes"])
}

func (s crashSite) expect(name, want string) {
	s.t.Helper()
	if got := s.state(name); got != want {
		s.t.Errorf("%s: %s, want %s", name, got, want)
	}
}

// holdLeases puts the end of every lease out of the test's reach.
func (s crashSite) holdLeases() {
	s.DB.MustExec(`UPDATE lastcall_jobs SET started_at = now() + interval '1 hour';
		UPDATE lastcall_singletons SET expires_at = now() + interval '1 hour'`)
}

type mortal struct {
	t      *testing.T
	cmd    *exec.Cmd
	input  io.Writer
	output string
}

func (s crashSite) start(instance, queue string, dead ...string) *mortal {
	s.t.Helper()
	m := &mortal{t: s.t, cmd: exec.Command(os.Args[0]), output: filepath.Join(s.t.TempDir(), "log")}
	m.cmd.Env = []string{
		"RECOVERY_INSTANCE=" + instance, "QUEUE=" + queue,
		"DATABASE_URL=" + s.Config.DatabaseURL, "REDIS_URL=" + s.Config.RedisURL,
	}
	file, err := os.Create(m.output)
	if err != nil {
		s.t.Fatal(err)
	}
	defer file.Close()
	m.cmd.Stdout, m.cmd.Stderr = file, file
	m.input, err = m.cmd.StdinPipe()
	if err := errors.Join(err, m.cmd.Start()); err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() {
		m.kill()
		if s.t.Failed() {
			s.t.Log(instance, "logged:\n", m.log())
		}
	})
	m.tell(dead...)
	return m.await("msg=ready")
}

func (m *mortal) tell(dead ...string) {
	for _, name := range dead {
		fmt.Fprintln(m.input, name)
	}
}

func (m *mortal) kill() {
	_ = m.cmd.Process.Kill()
	_ = m.cmd.Wait()
}

func (m *mortal) log() string {
	text, _ := os.ReadFile(m.output)
	return string(text)
}

// await waits for half as long as a task's lease, so that none can have helped.
func (m *mortal) await(texts ...string) *mortal {
	m.t.Helper()
	began := time.Now()
	for _, text := range texts {
		apptest.Eventually(m.t, text, func() bool {
			if time.Since(began) > 15*time.Second {
				m.t.Fatalf("%q was not logged", text)
			}
			return strings.Contains(m.log(), text)
		})
	}
	return m
}

func TestTheWorkOfADeadInstanceRunsAgainAndNoOtherDoes(t *testing.T) {
	s := newCrashSite(t)
	s.add("dead")
	doomed := s.start("A", "default").await("began task-dead", "began job-dead", "singleton active")
	doomed.kill()
	s.add("live")
	live := s.start("AA", "default").await("began task-live", "began job-live") // its name begins alike
	s.holdLeases()

	other := s.start("B", "other", "A", "A", "unknown") // it need not serve the dead one's queue
	live.tell("A")
	live.await("began task-dead", "began job-dead")
	apptest.Eventually(t, "the singleton has moved", func() bool {
		return strings.Contains(live.log()+other.log(), "singleton active")
	})
	for _, line := range []string{`"found tasks of a dead worker" requeued=1 archived=0`, `"found jobs of a dead worker" jobs=1`} {
		apptest.Eventually(t, line, func() bool { return strings.Count(live.log()+other.log(), line) == 1 })
	}

	// A later process hears the name again, now that a live one has the work.
	s.start("C", "other", "A", "last")
	apptest.Eventually(t, "it has dealt with them", func() bool {
		var marked bool
		_ = s.DB.Get(&marked, "SELECT died FROM lastcall_workers WHERE id = 'last'")
		return marked && s.Redis.Exists(t.Context(), "lastcall:disowned:last").Val() == 1
	})
	s.expect("dead", "job running 1 1, task active 1")
	s.expect("live", "job running 0 1, task active")
}

// Both are suspects from the third run on, so each needs a worker of its own.
func TestTheFifthCrashThatAParentSeesFailsTheWork(t *testing.T) {
	s := newCrashSite(t)
	_, taskErr := s.Queue.Enqueue(t.Context(), "endless", "task-deadly", asynq.TaskID("deadly"))
	_, jobErr := s.Jobs.Submit(t.Context(), "endless", "job-deadly", jobs.Queue("other"))
	if err := errors.Join(taskErr, jobErr); err != nil {
		t.Fatal(err)
	}
	var dead []string
	for i := range 5 {
		s.start(fmt.Sprint("T", i), "default", dead...).await("began task-deadly").kill()
		s.start(fmt.Sprint("J", i), "other", dead...).await("began job-deadly").kill()
		dead = append(dead, fmt.Sprint("T", i), fmt.Sprint("J", i))
	}
	s.start("last", "default", dead...).await("requeued=0 archived=1", "its worker died 5 times")
	s.expect("deadly", "job failed 5 0, task archived")
}

func TestRecoveryWaitsForEachServerApart(t *testing.T) {
	s := newCrashSite(t)
	s.add("dead")
	s.start("A", "default").await("began task-dead", "began job-dead", "singleton active").kill()
	s.holdLeases()
	s.Redis.Do(t.Context(), "ACL", "SETUSER", "default", "-smembers")
	lock := s.DB.MustBegin()
	defer func() { _ = lock.Rollback() }()
	lock.MustExec("SELECT FROM lastcall_workers WHERE id = 'A' FOR UPDATE")

	next := s.start("B", "default", "A").await("recovering the work of a dead process", "singleton active")
	s.expect("dead", "job running 0 1, task active")
	s.Redis.Do(t.Context(), "ACL", "SETUSER", "default", "+smembers")
	next.await("began task-dead")
	s.expect("dead", "job running 0 1, task active 1")
	_ = lock.Rollback()
	next.await("began job-dead")
}
