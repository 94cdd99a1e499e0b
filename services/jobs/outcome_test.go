package jobs_test

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/jmoiron/sqlx"

	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/services/jobs"
	"github.com/lastcall/lastcall/services/worker"
)

// outcomeLines returns the lines that tell how the runs of a job ended.
func outcomeLines(a *apptest.App, id string) string {
	lines := regexp.MustCompile(`(?m)(\w+ task .*) duration=\S+(.*) task_type=t task_id=job:`+id).FindAllStringSubmatch(a.Log(), -1)
	var told []string
	for _, line := range lines {
		told = append(told, line[1]+line[2])
	}
	return strings.Join(told, "; ")
}

func TestTheLogLineIsTheStoredOutcome(t *testing.T) {
	cancelled, leftBehind := make(chan struct{}), make(chan struct{})
	a := apptest.StartOn(t, servers(t), handling(func(ctx context.Context, a *app.App, payload string) error {
		switch payload {
		case "outstays":
			<-leftBehind
			return nil
		case "cancelled":
			<-cancelled
			return nil
		case "commits":
			return errors.Join(a.Tx(ctx, func(tx *sqlx.Tx) error { return jobs.Complete(ctx, tx, nil) }), errors.New("after"))
		}
		return errors.New("no")
	}))
	fails, commits, stopped := submit(t, a, "fails", jobs.MaxAttempts(2)), submit(t, a, "commits"), submit(t, a, "cancelled")
	outstays := submit(t, a, "outstays", jobs.Timeout(time.Millisecond), jobs.MaxAttempts(1))
	await(t, a, stopped, jobs.Running)
	if _, err := a.Jobs.Cancel(t.Context(), stopped); err != nil {
		t.Fatal(err)
	}
	close(cancelled)
	await(t, a, fails, jobs.Failed)
	await(t, a, outstays, jobs.Failed)
	close(leftBehind)
	apptest.Eventually(t, "no handler is left", func() bool { return strings.Contains(metrics(t, a), "lastcall_stuck_handlers 0") })
	a.WaitIdle()
	for id, want := range map[string]string{
		fails:    "WRN task failed attempt=1 final=false error=no; ERR task failed attempt=2 final=true error=no",
		commits:  "INF task completed attempt=1 error=after",
		stopped:  "INF task cancelled attempt=1",
		outstays: `ERR task failed attempt=1 final=true error="its handler had not returned 5s after its context ended: context deadline exceeded"`,
	} {
		if got := outcomeLines(a, id); got != want {
			t.Errorf("logged: %s\nwant:   %s", got, want)
		}
	}
}

func ignoreTheContext(until <-chan struct{}) { <-until }

func TestHandlersThatIgnoreTheirContextsAreShownAndBounded(t *testing.T) {
	for _, kind := range []string{"jobs", "tasks"} {
		t.Run(kind, func(t *testing.T) {
			cfg := servers(t)
			cfg.WorkerConcurrency = 2
			var begun atomic.Int32
			release := make(chan struct{})
			a := apptest.StartOn(t, cfg, handling(func(context.Context, *app.App, string) error {
				begun.Add(1)
				ignoreTheContext(release)
				return nil
			}))
			for range 10 {
				if kind == "jobs" {
					submit(t, a, "", jobs.Timeout(time.Second), jobs.MaxAttempts(1))
				} else if _, err := a.Queue.Enqueue(t.Context(), "t", "", asynq.Timeout(time.Second), asynq.MaxRetry(0)); err != nil {
					t.Error(err)
				}
			}
			apptest.Eventually(t, "four are stuck", func() bool { return strings.Count(a.Log(), "handler ignores its context") >= 4 })
			if begun.Load() != 4 || !strings.Contains(metrics(t, a), "lastcall_stuck_handlers 4") {
				t.Error("handlers alive:", begun.Load())
			}
			if n := strings.Count(a.Log(), "ignoreTheContext"); n != 4 {
				t.Error("stacks that show where they hang:", n)
			}
			close(release)
			a.WaitIdle()
			if begun.Load() != 10 {
				t.Error("runs:", begun.Load())
			}
		})
	}
}

func TestAHandlerAndItsMiddlewareKnowTheirRun(t *testing.T) {
	var mu sync.Mutex
	var seen []string
	a := apptest.StartOn(t, servers(t), func(a *app.App) error {
		a.Tasks.Use(func(next asynq.Handler) asynq.Handler {
			return asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
				retried, ok := asynq.GetRetryCount(ctx)
				mu.Lock()
				defer mu.Unlock()
				seen = append(seen, fmt.Sprint(worker.Current(ctx), retried, ok))
				return next.ProcessTask(ctx, task)
			})
		})
		return handling(func(context.Context, *app.App, string) error { return errors.New("no") })(a)
	})
	id := submit(t, a, "", jobs.MaxAttempts(2), jobs.Queue("low"))
	if _, err := a.Queue.Enqueue(t.Context(), "t", "", asynq.TaskID("task"), asynq.MaxRetry(1)); err != nil {
		t.Fatal(err)
	}
	apptest.Eventually(t, "both have failed", func() bool { return strings.Count(a.Log(), "final=true") == 2 })
	mu.Lock()
	defer mu.Unlock()
	slices.Sort(seen)
	want := []string{
		"{" + id + " t low true 1 2 false} 0 false", "{" + id + " t low true 2 2 true} 0 false",
		"{task t default false 1 2 false} 0 true", "{task t default false 2 2 true} 1 true",
	}
	if !slices.Equal(seen, want) {
		t.Errorf("saw %q", seen)
	}
}

func TestALockedRowHoldsUpOnlyItsOwnOutcome(t *testing.T) {
	finish := make(chan struct{})
	a := apptest.StartOn(t, servers(t), handling(func(context.Context, *app.App, string) error {
		<-finish
		return nil
	}))
	locked := submit(t, a, "")
	await(t, a, locked, jobs.Running)
	tx := a.DB.MustBegin()
	tx.MustExec("SELECT FROM lastcall_jobs FOR UPDATE")
	close(finish)
	for range 3 {
		await(t, a, submit(t, a, ""), jobs.Completed)
	}
	if err := tx.Rollback(); err != nil {
		t.Fatal(err)
	}
	if job := await(t, a, locked, jobs.Completed); job.Attempts != 1 {
		t.Errorf("%+v", job)
	}
}

func TestAnOutcomeThatPostgresRefusesFailsOnlyItsJob(t *testing.T) {
	a := apptest.StartOn(t, servers(t), handling(func(ctx context.Context, _ *app.App, payload string) error {
		return jobs.SetResult(ctx, payload)
	}))
	a.DB.MustExec(`ALTER TABLE lastcall_jobs ADD CHECK (result::text <> '"bad"')`)
	tx := a.DB.MustBegin()
	for _, payload := range []string{"a", "b", "bad", "c"} {
		if _, err := a.Jobs.SubmitTx(t.Context(), tx, "t", payload); err != nil {
			t.Fatal(err)
		}
	}
	if err := tx.Commit(); err != nil {
		t.Fatal(err)
	}
	a.WaitIdle()
	if count(t, a, "lastcall_jobs WHERE status = 'completed'") != 3 || count(t, a, "lastcall_jobs WHERE last_error LIKE '%refused%'") != 1 {
		t.Error("the others did not complete, or it did not fail")
	}
}

func TestAJobThatIsCancelledAndRetriedWaitsForItsFirstRun(t *testing.T) {
	first := make(chan context.Context, 1)
	a := apptest.StartOn(t, servers(t), handling(func(ctx context.Context, _ *app.App, _ string) error {
		select {
		case first <- ctx:
			<-ctx.Done()
			return ctx.Err()
		default:
			return jobs.SetResult(ctx, (<-first).Err() != nil)
		}
	}))
	id := submit(t, a, "")
	apptest.Eventually(t, "it runs", func() bool { return len(first) == 1 })
	_, cancelErr := a.Jobs.Cancel(t.Context(), id)
	retried, err := a.Jobs.Retry(t.Context(), id)
	if err = errors.Join(cancelErr, err); err != nil {
		t.Fatal(err)
	}
	job := await(t, a, id, jobs.Completed)
	if string(job.Result) != "true" || job.StartedAt.After(retried.CreatedAt.Add(19*time.Second)) {
		t.Errorf("it ran beside the first run, or long after: %+v", job)
	}
	a.WaitIdle()
	if got := outcomeLines(a, id); !strings.HasPrefix(got, "INF task cancelled") {
		t.Error(got)
	}
}
