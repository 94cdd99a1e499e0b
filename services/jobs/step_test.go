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
	"golang.org/x/sync/errgroup"

	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/services/jobs"
)

// A stepLog has the names of the steps whose functions were called.
type stepLog struct {
	mu    sync.Mutex
	names []string
}

// step is one whose result is its name.
func (l *stepLog) step(ctx context.Context, name string, work ...func(context.Context)) (string, error) {
	return jobs.Step(ctx, name, func(ctx context.Context) (string, error) {
		l.mu.Lock()
		l.names = append(l.names, name)
		l.mu.Unlock()
		for _, do := range work {
			do(ctx)
		}
		return name, nil
	})
}

func (l *stepLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Join(l.names, " ")
}

func stepOf[T any](ctx context.Context, name string, value T) (T, error) {
	return jobs.Step(ctx, name, func(context.Context) (T, error) { return value, nil })
}

func retryNow(t *testing.T, a *apptest.App, id string) {
	t.Helper()
	if _, err := a.Jobs.Retry(t.Context(), id); err != nil {
		t.Fatal(err)
	}
}

func TestStepsAreFoundByNameAfterARetryAndGoWithTheirJob(t *testing.T) {
	var log stepLog
	var runs atomic.Int64
	large := make([]byte, 100_000)
	for i := range large {
		large[i] = byte(i * i >> 7)
	}
	a := apptest.StartOn(t, servers(t), handling(func(ctx context.Context, _ *app.App, _ string) error {
		names, given := []string{"a", "b"}, large
		if runs.Add(1) > 1 { // as a new build might
			names, given = []string{"new", "b", "a"}, nil
		}
		for _, name := range names {
			if got, err := log.step(ctx, name); got != name || err != nil {
				t.Error(name, got, err)
			}
		}
		if got, err := stepOf(ctx, "large", given); string(got) != string(large) || err != nil {
			t.Error(len(got), err)
		}
		if got, err := stepOf(ctx, "lossy", struct{ hidden int }{1}); got.hidden != 0 || err != nil {
			t.Error("a later run would get another value than", got, err)
		}
		jobs.SetProgress(ctx, 1, 2)
		return errors.New("no")
	}))
	id := submit(t, a, "", jobs.MaxAttempts(1))
	await(t, a, id, jobs.Failed)
	retryNow(t, a, id)
	await(t, a, id, jobs.Failed)
	if log.String() != "a b new" || count(t, a, "lastcall_steps") != 5 {
		t.Error(&log)
	}
	a.DB.MustExec("DELETE FROM lastcall_jobs")
	if left := count(t, a, "lastcall_steps") + count(t, a, "lastcall_progress"); left != 0 {
		t.Error(left, "rows are left")
	}
}

func TestMistakesWithStepsNameTheirCause(t *testing.T) {
	type before struct{ Items []struct{ Cents int } }
	type renamed struct{ Items []struct{ Price int } }
	old := before{Items: make([]struct{ Cents int }, 1)}
	failure := func(_ any, err error) error { return err }
	cases := map[string]func(context.Context) error{
		`the name "x" is used twice`: func(ctx context.Context) error {
			return errors.Join(failure(stepOf(ctx, "x", 1)), jobs.Sleep(ctx, "x", 0))
		},
		`step "old": its stored result does not fit int: it cannot be a JSON object`: func(ctx context.Context) error {
			return failure(stepOf(ctx, "old", 1))
		},
		`it has the field "Cents", and no field "Price"`: func(ctx context.Context) error {
			return failure(stepOf(ctx, "old", renamed{}))
		},
		`sleep "old": an earlier run stored a step`: func(ctx context.Context) error { return jobs.Sleep(ctx, "old", 0) },
		`step "nap": an earlier run stored a sleep`: func(ctx context.Context) error { return failure(stepOf(ctx, "nap", 1)) },
		`it must have 1 to 255`:                     func(ctx context.Context) error { return failure(stepOf(ctx, "", 1)) },
		`the name "\x00" holds text`:                func(ctx context.Context) error { return failure(stepOf(ctx, "\x00", 1)) },
		`step "x": its result is not JSON`:          func(ctx context.Context) error { return failure(stepOf(ctx, "x", t.Error)) },
	}
	ofTask := make(chan error, 1)
	a := apptest.StartOn(t, servers(t), handling(func(ctx context.Context, _ *app.App, want string) error {
		switch id, attempt := jobs.Current(ctx); {
		case id == "":
			jobs.SetProgress(ctx, 1, 2)
			ofTask <- failure(stepOf(ctx, "x", 1))
			return nil
		case attempt == 1:
			return jobs.RetryAfter(errors.Join(failure(stepOf(ctx, "old", old)), jobs.Sleep(ctx, "nap", 0)), 0)
		}
		return cases[want](ctx)
	}))
	ids := map[string]string{}
	for want := range cases {
		ids[want] = submit(t, a, want, jobs.MaxAttempts(2))
	}
	for want, id := range ids {
		if job := await(t, a, id, jobs.Failed); !strings.Contains(job.LastError, want) {
			t.Errorf("want %s: %s", want, job.LastError)
		}
	}
	if _, err := a.Queue.Enqueue(t.Context(), "t", "", asynq.MaxRetry(0)); err != nil {
		t.Fatal(err)
	}
	if err := <-ofTask; !errors.Is(err, jobs.ErrNotJob) {
		t.Error("in a task:", err)
	}
}

func TestADrainHandsAJobBackBetweenStepsEvenIfItsHandlerSwallowsThat(t *testing.T) {
	cfg := servers(t)
	var log stepLog
	begun, refused := make(chan struct{}), make(chan struct{})
	first := apptest.StartOn(t, cfg, handling(func(ctx context.Context, _ *app.App, _ string) error {
		var beside sync.WaitGroup
		beside.Go(func() {
			_, _ = log.step(ctx, "beside", func(context.Context) {
				close(begun)
				<-refused
			})
		})
		<-jobs.Draining(ctx)
		_, _ = log.step(ctx, "next")
		close(refused)
		beside.Wait()
		return nil
	}))
	id := submit(t, first, "", jobs.MaxAttempts(1))
	<-begun
	first.Drain()

	second := apptest.StartOn(t, cfg, handling(func(ctx context.Context, _ *app.App, _ string) error {
		_, _ = log.step(ctx, "beside")
		_, err := log.step(ctx, "resumed")
		return err
	}))
	if job := await(t, second, id, jobs.Completed); job.Attempts != 1 || log.String() != "beside resumed" {
		t.Error(job.Attempts, &log)
	}
}

func TestAStepThatADrainCutsIsNoErrorToSwallow(t *testing.T) {
	cfg := servers(t)
	cfg.WorkerShutdownTimeout = 50 * time.Millisecond
	begun := make(chan struct{})
	a := apptest.StartOn(t, cfg, handling(func(ctx context.Context, _ *app.App, _ string) error {
		_, _ = jobs.Step(ctx, "long", func(ctx context.Context) (int, error) {
			close(begun)
			<-ctx.Done()
			return 0, ctx.Err()
		})
		return nil
	}))
	submit(t, a, "")
	<-begun
	a.Drain()
	if count(t, a, "lastcall_jobs WHERE finished_at IS NULL") != 1 {
		t.Error("it has completed")
	}
}

func TestASleepHoldsNoSlotAndCannotBeSwallowed(t *testing.T) {
	cfg := servers(t)
	cfg.WorkerConcurrency = 1
	const month = 30 * 24 * time.Hour
	var log stepLog
	var yielded atomic.Bool
	a := apptest.StartOn(t, cfg, handling(func(ctx context.Context, a *app.App, payload string) error {
		switch payload {
		case "nap":
			_, _ = log.step(ctx, "before")
			if err := jobs.Sleep(ctx, "nap", 200*time.Millisecond); err != nil {
				return err
			}
			_, err := log.step(ctx, "after")
			return err
		case "yield":
			if !yielded.Swap(true) {
				_ = jobs.Yield(ctx, 1)
			}
			return nil
		}
		_, _ = jobs.Step(ctx, "outer", func(ctx context.Context) (int, error) {
			_ = jobs.Sleep(ctx, "month", month)
			return 0, nil
		})
		_, _ = log.step(ctx, "too early")
		_ = a.Tx(ctx, func(tx *sqlx.Tx) error { return jobs.Complete(ctx, tx, nil) })
		return nil
	}))
	long := submit(t, a, "", jobs.MaxAttempts(1))
	nap := await(t, a, submit(t, a, "nap", jobs.MaxAttempts(1)), jobs.Completed)
	if nap.StartedAt.Sub(nap.CreatedAt) < 200*time.Millisecond || log.String() != "before after" {
		t.Errorf("%v: %+v", &log, nap)
	}
	id := submit(t, a, "yield")
	await(t, a, id, jobs.Completed)
	if runs, err := a.Jobs.Attempts(t.Context(), id); len(runs) != 2 {
		t.Error("after a swallowed yield:", runs, err)
	}

	retryNow(t, a, long) // it sleeps on, until the same time
	apptest.Eventually(t, "it sleeps again", func() bool { return count(t, a, "lastcall_attempts WHERE job = '"+long+"'") == 2 })
	onTime := "lastcall_jobs JOIN lastcall_steps ON job = id WHERE status = 'pending' AND attempts = 0 AND name = 'month'" +
		" AND run_at BETWEEN wake_at AND wake_at + '1 minute' AND wake_at - created_at BETWEEN '720:00' AND '720:01'"
	if count(t, a, onTime) != 1 || count(t, a, "lastcall_steps WHERE name = 'outer'") != 0 {
		t.Errorf("%+v", await(t, a, long, jobs.Pending))
	}
}

func effectStep(ctx context.Context, name string, then func() error) error {
	_, err := jobs.StepTx(ctx, name, func(ctx context.Context, tx *sqlx.Tx) (string, error) {
		if _, err := tx.ExecContext(ctx, "INSERT INTO effects VALUES ($1)", name); err != nil {
			return "", err
		}
		return name, then()
	})
	return err
}

func TestTheEffectsOfStepsInTransactionsHappenOnce(t *testing.T) {
	a := apptest.StartOn(t, servers(t), handling(func(ctx context.Context, _ *app.App, _ string) error {
		var steps errgroup.Group
		for i := range 20 {
			steps.Go(func() error {
				name := fmt.Sprint("step ", i)
				if effectStep(ctx, name, func() error { return errors.New("rolled back") }) == nil {
					return nil // an earlier run has stored it
				}
				return effectStep(ctx, name, func() error { return nil })
			})
		}
		err := steps.Wait()
		if _, attempt := jobs.Current(ctx); attempt == 1 {
			return jobs.RetryAfter(err, 0)
		}
		return err
	}))
	a.DB.MustExec("CREATE TABLE effects (name text)")
	job := await(t, a, submit(t, a, ""), jobs.Completed)
	if count(t, a, "effects") != 20 || count(t, a, "(SELECT DISTINCT name FROM effects) e") != 20 || job.Attempts != 2 {
		t.Errorf("%d effects: %+v", count(t, a, "effects"), job)
	}
}

func TestProgressShowsWhileAJobRunsAndAtItsEnd(t *testing.T) {
	seen := make(chan struct{})
	a := apptest.StartOn(t, servers(t), handling(func(ctx context.Context, _ *app.App, payload string) error {
		if payload == "silent" {
			return nil
		}
		for done := range int64(100_001) {
			jobs.SetProgress(ctx, done, 200_000)
		}
		<-seen
		jobs.SetProgress(ctx, 200_000, 200_000)
		return nil
	}))
	id := submit(t, a, "")
	apptest.Eventually(t, "it is half done", func() bool {
		_, answer := a.Do("GET /jobs/"+id, "")
		return strings.Contains(answer, `"progress":{"done":100000,"total":200000}`)
	})
	close(seen)
	if job := await(t, a, id, jobs.Completed); job.Progress != (jobs.Progress{Done: 200_000, Total: 200_000}) {
		t.Error(job.Progress)
	}
	if _, answer := a.Do("GET /jobs/"+submit(t, a, "silent")+"?wait=1m", ""); strings.Contains(answer, "progress") {
		t.Error(answer)
	}
}

func TestMistakesThatARetryWouldRepeatFailAStepsJobAtOnce(t *testing.T) {
	cases := map[string]func(context.Context, *sqlx.Tx) (int, error){
		"must not commit tx":             func(_ context.Context, tx *sqlx.Tx) (int, error) { return 0, tx.Commit() },
		"SetResult was called in a step": func(ctx context.Context, _ *sqlx.Tx) (int, error) { return 0, jobs.SetResult(ctx, 1) },
	}
	a := apptest.StartOn(t, servers(t), handling(func(ctx context.Context, _ *app.App, want string) error {
		_, err := jobs.StepTx(ctx, "x", cases[want])
		return err
	}))
	for want := range cases {
		job := await(t, a, submit(t, a, want), jobs.Failed)
		if job.Attempts != 1 || !strings.Contains(job.LastError, want) {
			t.Errorf("want %q at once; after %d attempts: %s", want, job.Attempts, job.LastError)
		}
	}
}
