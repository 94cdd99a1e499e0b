package jobs_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/jmoiron/sqlx"
	"go.uber.org/goleak"

	"github.com/lastcall/lastcall/infra/config"
	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/services/jobs"
	"github.com/lastcall/lastcall/services/worker"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func servers(t *testing.T) config.Config {
	t.Helper()
	t.Parallel()
	return apptest.Servers(t)
}

func only(cfg config.Config, service string) config.Config {
	cfg.Services = []string{service}
	return cfg
}

// handling is a program whose one type is "t", with a string as its payload.
func handling(fn func(context.Context, *app.App, string) error) app.Setup {
	return func(a *app.App) error {
		worker.Handle(a.Tasks, "t", func(ctx context.Context, payload string) error { return fn(ctx, a, payload) })
		return nil
	}
}

var succeeding = handling(func(context.Context, *app.App, string) error { return nil })

func submit(t *testing.T, a *apptest.App, payload string, opts ...jobs.Option) string {
	t.Helper()
	job, err := a.Jobs.Submit(t.Context(), "t", payload, opts...)
	if err != nil {
		t.Fatal(err)
	}
	return job.ID
}

func await(t *testing.T, a *apptest.App, id string, status jobs.Status) (job jobs.Job) {
	t.Helper()
	apptest.Eventually(t, "the job is "+string(status), func() bool {
		job, _ = a.Jobs.Get(t.Context(), id)
		return job.Status == status
	})
	return job
}

func count(t *testing.T, a *apptest.App, from string) (n int) {
	t.Helper()
	if err := a.DB.Get(&n, "SELECT count(*) FROM "+from); err != nil {
		t.Fatal(err)
	}
	return n
}

func TestAJobExistsOnlyIfItsTransactionCommits(t *testing.T) {
	ran := make(chan string, 2)
	a := apptest.StartOn(t, servers(t), handling(func(ctx context.Context, _ *app.App, payload string) error {
		ran <- payload
		return jobs.SetResult(ctx, map[string]int{"n": 1})
	}))
	var job jobs.Job
	for _, end := range []string{"rollback", "commit"} {
		tx := a.DB.MustBegin()
		var err error
		if job, err = a.Jobs.SubmitTx(t.Context(), tx, "t", end); err != nil {
			t.Fatal(err)
		}
		if err := map[string]func() error{"rollback": tx.Rollback, "commit": tx.Commit}[end](); err != nil {
			t.Fatal(err)
		}
	}
	job = await(t, a, job.ID, jobs.Completed)
	if <-ran != "commit" || count(t, a, "lastcall_jobs") != 1 || job.Attempts != 1 || string(job.Result) != `{"n":1}` || job.FinishedAt == nil {
		t.Errorf("%+v", job)
	}
}

func TestAttemptsTimeoutsAndDelays(t *testing.T) {
	a := apptest.StartOn(t, servers(t), handling(func(ctx context.Context, _ *app.App, payload string) error {
		switch _, attempt := jobs.Current(ctx); payload {
		case "slow":
			<-ctx.Done()
			return ctx.Err()
		case "hopeless":
			return fmt.Errorf("no: %w", asynq.SkipRetry)
		case "fails":
			return fmt.Errorf("attempt %d \x00\xff", attempt)
		}
		return nil
	}))
	due := time.Now().Add(time.Second)
	fails, later := submit(t, a, "fails", jobs.MaxAttempts(2)), submit(t, a, "", jobs.RunAt(due), jobs.Queue("low"))
	slow, hopeless := submit(t, a, "slow", jobs.Timeout(50*time.Millisecond), jobs.MaxAttempts(1)), submit(t, a, "hopeless")
	for id, want := range map[string]string{fails: "2 attempt 2 \uFFFD\uFFFD", slow: "1 context deadline exceeded", hopeless: "1 no: skip"} {
		if job := await(t, a, id, jobs.Failed); !strings.HasPrefix(fmt.Sprint(job.Attempts, " ", job.LastError), want) {
			t.Errorf("want %q: %+v", want, job)
		}
	}
	if job := await(t, a, later, jobs.Completed); job.StartedAt.Before(due.Truncate(time.Microsecond)) {
		t.Errorf("it ran early: %+v", job)
	}
}

func TestReplicasRunEachJobOnce(t *testing.T) {
	cfg := servers(t)
	var runs sync.Map
	setup := handling(func(_ context.Context, _ *app.App, payload string) error {
		if _, twice := runs.LoadOrStore(payload, true); twice {
			t.Error(payload, "ran twice")
		}
		return nil
	})
	a := apptest.StartOn(t, only(cfg, "api"), setup)
	const total = 1200
	var callers sync.WaitGroup
	for caller := range 20 {
		callers.Go(func() {
			for i := range total / 20 {
				submit(t, a, fmt.Sprint(caller, "/", i))
			}
		})
	}
	callers.Wait()
	for range 3 {
		apptest.StartOn(t, only(cfg, "worker"), setup)
	}
	a.WaitIdle()
	if n := count(t, a, "lastcall_jobs WHERE status = 'completed' AND attempts = 1"); n != total {
		t.Error("completed:", n)
	}
}

// The first run is frozen in mid-handler for so long that the job is given to a second.
func TestOfTwoRunsOnlyOneCommits(t *testing.T) {
	var runs atomic.Int32
	thaw, first := make(chan struct{}), make(chan error, 1)
	a := apptest.StartOn(t, servers(t), handling(func(ctx context.Context, a *app.App, _ string) error {
		isFirst := runs.Add(1) == 1
		if isFirst {
			<-thaw
		}
		ctx = context.WithoutCancel(ctx)
		err := a.Tx(ctx, func(tx *sqlx.Tx) error {
			tx.MustExec("INSERT INTO effects DEFAULT VALUES")
			return jobs.Complete(ctx, tx, "done")
		})
		if isFirst {
			first <- err
		}
		return err
	}))
	a.DB.MustExec("CREATE TABLE effects ()")
	id := submit(t, a, "")
	apptest.Eventually(t, "it runs", func() bool { return runs.Load() == 1 })
	a.DB.MustExec("UPDATE lastcall_jobs SET worker = 'silent', started_at = now() - interval '1 hour'")
	await(t, a, id, jobs.Completed)
	close(thaw)
	if err := <-first; !errors.Is(err, jobs.ErrLost) {
		t.Error("the first run got", err)
	}
	a.WaitIdle()
	if job := await(t, a, id, jobs.Completed); count(t, a, "effects") != 1 || job.Attempts != 1 || string(job.Result) != `"done"` {
		t.Errorf("%+v", job)
	}
}

func TestAJobThatKillsItsWorkerFiveTimesFails(t *testing.T) {
	a := apptest.StartOn(t, servers(t), succeeding)
	id := submit(t, a, "", jobs.RunAt(time.Now().Add(time.Hour)))
	a.DB.MustExec("UPDATE lastcall_jobs SET status = 'running', attempts = 1, crashes = 4, worker = 'dead', started_at = now() - interval '1 hour'")
	if job := await(t, a, id, jobs.Failed); job.Attempts != 0 || !strings.Contains(job.LastError, "died 5 times") {
		t.Errorf("%+v", job)
	}
}

// It runs alone, as a drain leaves only 300 ms to hand back the job of a handler that hangs.
func TestADrainCostsNoAttempt(t *testing.T) {
	cfg := apptest.Servers(t)
	cfg.WorkerShutdownTimeout = 200 * time.Millisecond
	started, never := make(chan struct{}), make(chan struct{})
	defer close(never)
	a := apptest.StartOn(t, cfg, handling(func(ctx context.Context, _ *app.App, payload string) error {
		started <- struct{}{}
		switch <-worker.Draining(ctx); payload {
		case "yields":
			return jobs.Yield(ctx, 42)
		case "finishes":
			return nil
		case "hangs":
			<-never
		}
		<-ctx.Done()
		return ctx.Err()
	}))
	ids := map[string]string{}
	for _, payload := range []string{"yields", "finishes", "hangs", "obeys"} {
		ids[payload] = submit(t, a, payload, jobs.MaxAttempts(1))
		<-started
	}
	if err := a.Drain().Err; err != nil {
		t.Fatal(err)
	}
	if count(t, a, "lastcall_jobs WHERE status = 'pending' AND attempts = 0") != 3 || count(t, a, "lastcall_jobs WHERE status = 'completed'") != 1 {
		t.Error("the outcomes were not written before the pool closed")
	}

	next := apptest.StartOn(t, cfg, handling(func(ctx context.Context, _ *app.App, _ string) error {
		from := 0
		return errors.Join(jobs.Resume(ctx, &from), jobs.SetResult(ctx, from))
	}))
	for payload, want := range map[string]string{"yields": "42", "hangs": "0", "obeys": "0"} {
		if job := await(t, next, ids[payload], jobs.Completed); string(job.Result) != want || job.Attempts != 1 {
			t.Errorf("%s: %+v", payload, job)
		}
	}
}

func TestCancellingEndsARunningHandler(t *testing.T) {
	ended := make(chan error, 1)
	a := apptest.StartOn(t, servers(t), handling(func(ctx context.Context, _ *app.App, _ string) error {
		<-ctx.Done()
		ended <- context.Cause(ctx)
		return nil
	}))
	id := submit(t, a, "")
	await(t, a, id, jobs.Running)
	if _, err := a.Jobs.Cancel(t.Context(), id); err != nil || !errors.Is(<-ended, jobs.ErrLost) {
		t.Error(err)
	}
	a.WaitIdle()
	await(t, a, id, jobs.Cancelled)
}

func TestOnlyFinishedJobsArePruned(t *testing.T) {
	cfg := servers(t)
	cfg.JobRetention = time.Second
	a := apptest.StartOn(t, cfg, succeeding)
	waiting := submit(t, a, "", jobs.RunAt(time.Now().Add(time.Hour)))
	submit(t, a, "")
	apptest.Eventually(t, "one is left", func() bool { return count(t, a, "lastcall_jobs") == 1 })
	await(t, a, waiting, jobs.Pending)
}

func TestAJobWaitsUnclaimedForABuildThatKnowsIt(t *testing.T) {
	cfg := servers(t)
	old := apptest.StartOn(t, only(cfg, "worker"), func(*app.App) error { return nil })
	a := apptest.StartOn(t, only(cfg, "api"), succeeding)
	id := submit(t, a, "", jobs.MaxAttempts(1))
	apptest.Eventually(t, "the old worker has seen it", func() bool { return strings.Contains(old.Log(), "unknown task type") })
	old.Drain()
	apptest.StartOn(t, only(cfg, "worker"), succeeding)
	await(t, a, id, jobs.Completed)
}

func TestATimeoutSparesASuccessAndOutlastsAHang(t *testing.T) {
	never := make(chan struct{})
	defer close(never)
	a := apptest.StartOn(t, servers(t), handling(func(ctx context.Context, _ *app.App, payload string) error {
		if <-ctx.Done(); payload == "hangs" {
			<-never
		}
		return nil
	}))
	brief, once := jobs.Timeout(10*time.Millisecond), jobs.MaxAttempts(1)
	late, hangs := submit(t, a, "late", brief, once), submit(t, a, "hangs", brief, once)
	await(t, a, late, jobs.Completed)
	await(t, a, hangs, jobs.Failed)
}

func TestCallersThatWaitForALockHoldNobodyElseUp(t *testing.T) {
	a := apptest.StartOn(t, servers(t), succeeding)
	tx := a.DB.MustBegin()
	defer tx.Rollback() //nolint:errcheck // it only holds the key
	if _, err := a.Jobs.SubmitTx(t.Context(), tx, "t", "", jobs.IdempotencyKey("k")); err != nil {
		t.Fatal(err)
	}
	id := submit(t, a, "", jobs.RunAt(time.Now().Add(time.Hour)))
	var callers sync.WaitGroup
	var answered atomic.Int32
	for range 20 {
		callers.Go(func() {
			if _, err := a.Jobs.Submit(t.Context(), "t", "", jobs.IdempotencyKey("k")); err == nil {
				t.Error("it did not wait")
			}
			answered.Add(1)
		})
	}
	time.Sleep(100 * time.Millisecond) // they wait, for 3 s
	var others sync.WaitGroup
	var submitErr, getErr, listErr, cancelErr error
	others.Go(func() { _, submitErr = a.Jobs.Submit(t.Context(), "t", "", jobs.IdempotencyKey("another")) })
	others.Go(func() { _, getErr = a.Jobs.Get(t.Context(), id) })
	others.Go(func() { _, listErr = a.Jobs.List(t.Context(), jobs.Filter{}) })
	others.Go(func() { _, cancelErr = a.Jobs.Cancel(t.Context(), id) })
	others.Wait()
	if err := errors.Join(submitErr, getErr, listErr, cancelErr); err != nil || answered.Load() > 0 {
		t.Errorf("%d had given up before the others were served: %v", answered.Load(), err)
	}
	callers.Wait()
}
