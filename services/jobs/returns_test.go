package jobs_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/services/jobs"
	"github.com/lastcall/lastcall/services/worker"
)

// A workKind is a way to have the type "t" run.
type workKind struct {
	start func(t *testing.T, a *apptest.App, attempts int)
	due   func(t *testing.T, a *apptest.App) time.Time // of the only one, or zero if it is not put off
}

var asJob = workKind{
	start: func(t *testing.T, a *apptest.App, attempts int) { submit(t, a, "", jobs.MaxAttempts(attempts)) },
	due: func(_ *testing.T, a *apptest.App) (due time.Time) {
		_ = a.DB.Get(&due, "SELECT run_at FROM lastcall_jobs WHERE status = 'pending' AND run_at > created_at")
		return due
	},
}

var asTask = workKind{
	start: func(t *testing.T, a *apptest.App, attempts int) {
		if _, err := a.Queue.Enqueue(t.Context(), "t", "", asynq.MaxRetry(attempts-1)); err != nil {
			t.Fatal(err)
		}
	},
	due: func(t *testing.T, a *apptest.App) time.Time {
		for _, set := range []string{"scheduled", "retry"} {
			for _, task := range a.Redis.ZRangeWithScores(t.Context(), "asynq:{default}:"+set, 0, 0).Val() {
				return time.Unix(int64(task.Score), 0)
			}
		}
		return time.Time{}
	},
}

func forJobsAndTasks(t *testing.T, test func(*testing.T, workKind)) {
	t.Parallel()
	t.Run("job", func(t *testing.T) { test(t, asJob) })
	t.Run("task", func(t *testing.T) { test(t, asTask) })
}

func awaitLine(t *testing.T, a *apptest.App, text string) {
	t.Helper()
	apptest.Eventually(t, "the log says "+text, func() bool { return strings.Contains(a.Log(), text) })
}

func (k workKind) wantDueIn(t *testing.T, a *apptest.App, want time.Duration) {
	t.Helper()
	var due time.Time
	apptest.Eventually(t, "it is put off", func() bool {
		due = k.due(t, a)
		return !due.IsZero()
	})
	if got := time.Until(due); (got - want).Abs() > time.Minute {
		t.Errorf("it is due in %v, not %v", got, want)
	}
}

func returning(err error) func(context.Context, string) error {
	return func(context.Context, string) error { return err }
}

func TestASnoozeSpendsNoAttemptAndIsNoFailure(t *testing.T) {
	forJobsAndTasks(t, func(t *testing.T, kind workKind) {
		const snooze = 1100 * time.Millisecond
		var last atomic.Pointer[time.Time]
		a := apptest.StartOn(t, servers(t), defining(func(ctx context.Context, _ string) error {
			if _, attempt := jobs.Current(ctx); attempt != 1 {
				t.Error("attempt", attempt)
			}
			before := last.Swap(new(time.Now()))
			if before == nil {
				return fmt.Errorf("not yet: %w", jobs.Snooze(snooze))
			}
			if slept := time.Since(*before); slept < snooze {
				t.Error("it slept for", slept)
			}
			return nil
		}))
		kind.start(t, a, 1)
		awaitLine(t, a, "task completed")
		log := a.Log()
		if !strings.Contains(log, "task snoozed") || !strings.Contains(log, "delay=1.1s") ||
			strings.Contains(log, "task failed") || strings.Contains(log, "exhausted") {
			t.Error("the log does not tell a snooze from a failure")
		}
		response, err := http.Get(a.AdminURL + "/metrics")
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		metrics, _ := io.ReadAll(response.Body)
		if !strings.Contains(string(metrics), `outcome="snoozed"`) || strings.Contains(string(metrics), `outcome="failed"`) {
			t.Error("the metrics do not tell a snooze from a failure")
		}
	})
}

const century = 100 * 365 * 24 * time.Hour

func TestAnEndlessSnoozeIsACentury(t *testing.T) {
	forJobsAndTasks(t, func(t *testing.T, kind workKind) {
		a := apptest.StartOn(t, servers(t), defining(returning(jobs.Snooze(math.MaxInt64))))
		kind.start(t, a, 1)
		kind.wantDueIn(t, a, century)
	})
}

func TestTheWaitBeforeARetry(t *testing.T) {
	t.Parallel()
	busy := errors.New("busy")
	hours := func(attempt int) time.Duration { return time.Duration(attempt) * time.Hour }
	outlast := func(ctx context.Context, _ string) error {
		<-ctx.Done()
		return ctx.Err()
	}
	for name, c := range map[string]struct {
		handler func(context.Context, string) error
		backoff func(int) time.Duration
		want    time.Duration
	}{
		"backoff":         {returning(busy), hours, time.Hour},
		"RetryAfter":      {returning(fmt.Errorf("send: %w", jobs.RetryAfter(busy, 5*time.Hour))), hours, 5 * time.Hour},
		"with no error":   {returning(jobs.RetryAfter(nil, math.MaxInt64)), nil, century},
		"endless backoff": {returning(busy), func(int) time.Duration { return math.MaxInt64 }, century},
		"panic":           {returning(busy), func(int) time.Duration { panic("oops") }, 0},
	} {
		t.Run(name, func(t *testing.T) {
			forJobsAndTasks(t, func(t *testing.T, kind workKind) {
				a := apptest.StartOn(t, servers(t), defining(c.handler, jobs.Backoff(c.backoff)))
				kind.start(t, a, 25)
				kind.wantDueIn(t, a, c.want)
				awaitLine(t, a, "final=false")
			})
		})
	}
	t.Run("worker.Handle", func(t *testing.T) {
		a := apptest.StartOn(t, servers(t), func(a *app.App) error {
			worker.Handle(a.Tasks, "t", returning(busy), worker.Backoff(hours))
			return nil
		})
		asTask.start(t, a, 2)
		asTask.wantDueIn(t, a, time.Hour)
	})
	t.Run("timeout", func(t *testing.T) {
		a := apptest.StartOn(t, servers(t), defining(outlast, jobs.Backoff(hours), jobs.Timeout(time.Millisecond)))
		submit(t, a, "")
		asJob.wantDueIn(t, a, time.Hour)
	})
}

func TestRetryAfterSpendsAnAttempt(t *testing.T) {
	forJobsAndTasks(t, func(t *testing.T, kind workKind) {
		a := apptest.StartOn(t, servers(t), defining(returning(jobs.RetryAfter(io.EOF, math.MinInt64))))
		kind.start(t, a, 2)
		awaitLine(t, a, "attempt=2 final=true error=EOF")
	})
}

func TestGiveUpEndsTheRetries(t *testing.T) {
	forJobsAndTasks(t, func(t *testing.T, kind workKind) {
		a := apptest.StartOn(t, servers(t), defining(returning(fmt.Errorf("send: %w", jobs.GiveUp(io.EOF)))))
		kind.start(t, a, 25)
		awaitLine(t, a, `attempt=1 final=true error="send: EOF"`)
		a.WaitIdle()
		if due := kind.due(t, a); !due.IsZero() {
			t.Error("it is due again at", due)
		}
	})
	if !errors.Is(jobs.GiveUp(io.EOF), io.EOF) || !errors.Is(jobs.RetryAfter(io.EOF, 0), io.EOF) || jobs.GiveUp(nil) == nil {
		t.Error("the cause is lost")
	}
}

func TestABackoffIsNoOptionOfASubmission(t *testing.T) {
	a := apptest.StartOn(t, servers(t), succeeding)
	_, err := a.Jobs.Submit(t.Context(), "t", "", jobs.Backoff(func(int) time.Duration { return 0 }))
	if !errors.Is(err, jobs.ErrInvalid) {
		t.Error(err)
	}
}

func TestWorkThatComesStraightBackDoesNotSpin(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		kind    workKind
		end     func(ctx context.Context, run int64) error
		atLeast time.Duration
	}{
		"a job yields":            {asJob, func(ctx context.Context, _ int64) error { return jobs.Yield(ctx, nil) }, time.Second},
		"a task yields":           {asTask, func(ctx context.Context, _ int64) error { return jobs.Yield(ctx, nil) }, time.Second},
		"a job counts its yields": {asJob, func(ctx context.Context, n int64) error { return jobs.Yield(ctx, n) }, 90 * time.Millisecond},
		"a snooze that is over":   {asJob, func(context.Context, int64) error { return jobs.Snooze(-time.Hour) }, time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			var runs atomic.Int64
			starts := make(chan time.Time, 3)
			a := apptest.StartOn(t, servers(t), defining(func(ctx context.Context, _ string) error {
				starts <- time.Now()
				if run := runs.Add(1); run < 3 {
					return c.end(ctx, run)
				}
				return nil
			}))
			c.kind.start(t, a, 1)
			awaitLine(t, a, "task completed")
			first, _, third := <-starts, <-starts, <-starts
			if took := third.Sub(first); took < c.atLeast {
				t.Error("three runs in", took)
			}
		})
	}
}

func TestAHandlerLearnsOfADrain(t *testing.T) {
	forJobsAndTasks(t, func(t *testing.T, kind workKind) {
		started := make(chan struct{})
		a := apptest.StartOn(t, servers(t), defining(func(ctx context.Context, _ string) error {
			close(started)
			<-jobs.Draining(ctx)
			return jobs.Yield(ctx, nil)
		}))
		kind.start(t, a, 1)
		<-started
		a.Drain()
		awaitLine(t, a, "task handed back")
		if due := kind.due(t, a); !due.IsZero() {
			t.Error("it is put off until", due)
		}
	})
}
