package worker_test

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
	"go.uber.org/goleak"

	"github.com/lastcall/lastcall/infra/config"
	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/services/internal/executor"
	"github.com/lastcall/lastcall/services/worker"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func servers(t *testing.T) config.Config {
	t.Helper()
	t.Parallel()
	cfg := apptest.Servers(t)
	cfg.Services = []string{"worker"}
	return cfg
}

// handling is a program whose one task type is "t".
func handling(fn asynq.HandlerFunc) app.Setup {
	return func(a *app.App) error { a.Tasks.HandleFunc("t", fn); return nil }
}

// enqueue uses a stock client. The task's ID is id.
func enqueue(t *testing.T, a *apptest.App, id, taskType, payload string, opts ...asynq.Option) {
	t.Helper()
	if _, err := asynq.NewClientFromRedisClient(a.Redis).Enqueue(asynq.NewTask(taskType, []byte(payload), opts...), asynq.TaskID(id)); err != nil {
		t.Fatal(err)
	}
}

func await(t *testing.T, a *apptest.App, id string, state asynq.TaskState) (task *asynq.TaskInfo) {
	t.Helper()
	apptest.Eventually(t, fmt.Sprint(id, " is ", state), func() bool {
		task, _ = a.Queue.Inspector().GetTaskInfo("default", id)
		return task != nil && task.State == state
	})
	return task
}

func TestHandlersAndTheirOutcomes(t *testing.T) {
	legacy := asynq.NewServeMux()
	legacy.HandleFunc("old", func(context.Context, *asynq.Task) error { return nil })
	var wrapped atomic.Int32
	a := apptest.StartOn(t, servers(t), func(a *app.App) error {
		a.Tasks.Mount(legacy)
		a.Tasks.Use(func(next asynq.Handler) asynq.Handler {
			return asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error { wrapped.Add(1); return next.ProcessTask(ctx, task) })
		})
		worker.Handle(a.Tasks, "email", func(_ context.Context, p struct{ Do string }) error {
			if p.Do == "panic" {
				panic("boom")
			}
			return map[string]error{"fail": errors.New("bad \xff byte")}[p.Do]
		})
		return nil
	})
	keep, once := asynq.Retention(time.Hour), asynq.MaxRetry(0)
	enqueue(t, a, "fine", "email", `{"do":"","added_later":1}`, keep)
	enqueue(t, a, "mounted", "old:one", "", keep)
	enqueue(t, a, "misfit", "email", `{"do":1}`)
	enqueue(t, a, "panic", "email", `{"do":"panic"}`, once)
	enqueue(t, a, "utf8", "email", `{"do":"fail"}`, once)
	enqueue(t, a, "prefix", "email:x", "", once)

	await(t, a, "fine", asynq.TaskStateCompleted)
	await(t, a, "mounted", asynq.TaskStateCompleted)
	for id, want := range map[string]string{"misfit": "does not fit", "panic": "panic: boom", "utf8": "bad \uFFFD byte"} {
		if task := await(t, a, id, asynq.TaskStateArchived); !strings.Contains(task.LastErr, want) || task.Retried != 0 {
			t.Errorf("%+v", task)
		}
	}
	await(t, a, "prefix", asynq.TaskStateScheduled)
	if wrapped.Load() != 5 || strings.Count(a.Log(), "task completed") != 2 {
		t.Error("through the middleware:", wrapped.Load())
	}
}

func TestAnUnknownTypeWaitsForANewerBuildButNotForever(t *testing.T) {
	cfg := servers(t)
	old := apptest.StartOn(t, cfg, func(*app.App) error { return nil })
	enqueue(t, old, "new", "t", "", asynq.MaxRetry(0), asynq.Retention(time.Hour))
	enqueue(t, old, "typo", "typo", "")
	await(t, old, "new", asynq.TaskStateScheduled)
	await(t, old, "typo", asynq.TaskStateScheduled)
	old.Drain()
	old.Redis.HIncrBy(t.Context(), "asynq:{default}:t:typo", "postponed_since", -3600)

	newer := apptest.StartOn(t, cfg, handling(func(context.Context, *asynq.Task) error { return nil }))
	done, typo := await(t, newer, "new", asynq.TaskStateCompleted), await(t, newer, "typo", asynq.TaskStateArchived)
	if done.Retried != 0 || !strings.Contains(typo.LastErr, "no worker knew its type") {
		t.Errorf("%+v\n%+v", done, typo)
	}
}

// It runs alone, as a drain leaves only 300 ms to hand back the task of a handler that hangs.
func TestAtTheTimeoutTasksGoBackWithNoAttemptSpent(t *testing.T) {
	cfg := apptest.Servers(t)
	cfg.Services = []string{"worker"}
	cfg.WorkerShutdownTimeout = 200 * time.Millisecond
	var started sync.WaitGroup
	started.Add(4)
	never, poolWasOpen := make(chan struct{}), make(chan error, 1)
	defer close(never)
	a := apptest.StartOn(t, cfg, func(a *app.App) error {
		return handling(func(ctx context.Context, task *asynq.Task) error {
			started.Done()
			switch string(task.Payload()) {
			case "yields":
				<-worker.Draining(ctx)
				return worker.ErrYield
			case "hangs":
				<-never
			case "finishes late":
				<-ctx.Done()
				return nil
			}
			<-ctx.Done()
			poolWasOpen <- a.Redis.Ping(context.Background()).Err()
			return errors.New("an error of its own")
		})(a)
	})
	for _, id := range []string{"yields", "hangs", "obeys", "finishes late"} {
		enqueue(t, a, id, "t", id, asynq.MaxRetry(0), asynq.Retention(time.Hour))
	}
	started.Wait()
	if err := errors.Join(a.Drain().Err, <-poolWasOpen); err != nil {
		t.Fatal(err)
	}
	for _, id := range []string{"yields", "hangs", "obeys"} {
		if task := await(t, a, id, asynq.TaskStatePending); task.Retried != 0 || task.LastErr != "" {
			t.Errorf("%+v", task)
		}
	}
	await(t, a, "finishes late", asynq.TaskStateCompleted)
	if log := a.Log(); !strings.Contains(log, "worker shutdown timed out, forcing exit") || !strings.Contains(log, "1 finished, 3 handed back") || strings.Contains(log, "gracefully") {
		t.Error("the log misreports the stop")
	}
}

func TestStopsUnderLoadLeaveNothingActiveAndRepeatNothing(t *testing.T) {
	cfg := servers(t)
	cfg.WorkerConcurrency = 50
	const total = 4000
	var runs [total]atomic.Int32
	var done atomic.Int32
	setup := func(a *app.App) error {
		worker.Handle(a.Tasks, "t", func(_ context.Context, i int) error { runs[i].Add(1); done.Add(1); return nil })
		return nil
	}
	a := apptest.StartOn(t, cfg, setup)
	a.Drain()
	tasks := make([]*asynq.Task, total)
	for i := range tasks {
		tasks[i] = asynq.NewTask("t", fmt.Append(nil, i), asynq.Queue(cfg.WorkerQueues.Names()[i%3]))
	}
	a.Queue.EnqueueMany(t.Context(), tasks)
	for done.Load() < total {
		from := done.Load()
		a = apptest.StartOn(t, cfg, setup)
		apptest.Eventually(t, "it is busy", func() bool { return done.Load() >= min(from+300, total) })
		a.Drain()
		stats, _ := a.Queue.Stats(t.Context())
		left := 0
		for _, q := range stats.Queues {
			if left += q.Pending; q.Active > 0 {
				t.Fatalf("%+v", q)
			}
		}
		if left+int(done.Load()) != total {
			t.Fatalf("%d left and %d done", left, done.Load())
		}
	}
	for i := range runs {
		if runs[i].Load() != 1 {
			t.Fatalf("task %d ran %d times", i, runs[i].Load())
		}
	}
}

func TestNoTaskWaitsInsideABusyWorker(t *testing.T) {
	cfg := servers(t)
	cfg.WorkerConcurrency = 2
	var running atomic.Int32
	setup := handling(func(ctx context.Context, _ *asynq.Task) error { running.Add(1); <-worker.Draining(ctx); return nil })
	first := apptest.StartOn(t, cfg, setup)
	for i := range 4 {
		enqueue(t, first, fmt.Sprint(i), "t", "")
	}
	apptest.Eventually(t, "the first is full", func() bool { return running.Load() == 2 })
	if q, _ := first.Queue.Inspector().GetQueueInfo("default"); q.Active != 2 || q.Pending != 2 {
		t.Errorf("%+v", q)
	}
	apptest.StartOn(t, cfg, setup)
	apptest.Eventually(t, "the second has the rest", func() bool { return running.Load() == 4 })
}

func TestDelaysAreNeverShortAndTimeoutsNeverLong(t *testing.T) {
	ran := make(chan time.Duration, 20)
	a := apptest.StartOn(t, servers(t), handling(func(ctx context.Context, task *asynq.Task) error {
		due, _ := time.Parse(time.RFC3339Nano, string(task.Payload()))
		if deadline, _ := ctx.Deadline(); time.Until(deadline) > time.Second {
			t.Error("a timeout of 900ms became", time.Until(deadline))
		}
		ran <- time.Since(due)
		return nil
	}))
	for i := range 10 {
		due := time.Now().Add(time.Duration(i+1) * 150 * time.Millisecond)
		enqueue(t, a, fmt.Sprint(i), "t", due.Format(time.RFC3339Nano), asynq.ProcessAt(due), asynq.Timeout(900*time.Millisecond))
	}
	for range 10 {
		if late := <-ran; late < 0 {
			t.Error("a task ran early by", -late)
		}
	}
}

func TestBackoffGrowsToAnHourWithJitter(t *testing.T) {
	for retried, limit := range map[int]time.Duration{0: 2 * time.Second, 3: 16 * time.Second, 20: time.Hour, 1000: time.Hour} {
		if a, b := executor.Backoff(retried), executor.Backoff(retried); a == b || a > limit || a < limit/2 {
			t.Errorf("after %d retries: %v and %v", retried, a, b)
		}
	}
}

func TestASuccessJustAfterTheTimeoutIsNotRepeated(t *testing.T) {
	cfg := servers(t)
	cfg.WorkerShutdownTimeout = time.Millisecond
	started := make(chan struct{})
	for i := range 40 {
		a := apptest.StartOn(t, cfg, handling(func(ctx context.Context, _ *asynq.Task) error { started <- struct{}{}; <-ctx.Done(); return nil }))
		enqueue(t, a, fmt.Sprint(i), "t", "")
		<-started
		a.Drain()
		if task, _ := a.Queue.Inspector().GetTaskInfo("default", fmt.Sprint(i)); task != nil {
			t.Fatalf("%+v", task)
		}
	}
}

func TestOneIDInTwoQueuesRunsInTurn(t *testing.T) {
	release := make(chan struct{})
	a := apptest.StartOn(t, servers(t), handling(func(context.Context, *asynq.Task) error { <-release; return nil }))
	enqueue(t, a, "id", "t", "", asynq.Queue("low"))
	apptest.Eventually(t, "the first runs", func() bool { return a.Redis.LLen(t.Context(), "asynq:{low}:active").Val() == 1 })
	enqueue(t, a, "id", "t", "", asynq.Retention(time.Hour))
	await(t, a, "id", asynq.TaskStateScheduled)
	close(release)
	await(t, a, "id", asynq.TaskStateCompleted)
}

func TestLargeAndSmallPayloadsArriveWhole(t *testing.T) {
	a := apptest.StartOn(t, servers(t), handling(func(ctx context.Context, task *asynq.Task) error {
		if id, _ := asynq.GetTaskID(ctx); id != fmt.Sprint(strings.Count(string(task.Payload()), "x")) {
			t.Errorf("task %s has %d bytes", id, len(task.Payload()))
		}
		return nil
	}))
	var tasks []*asynq.Task
	for _, size := range []int{0, 200_000, 1, 300_000, 3 << 20, 131_000, 2} {
		tasks = append(tasks, asynq.NewTask("t", []byte(strings.Repeat("x", size)), asynq.TaskID(fmt.Sprint(size))))
	}
	a.Queue.EnqueueMany(t.Context(), tasks)
	if a.WaitIdle(); strings.Count(a.Log(), "task completed") != len(tasks) {
		t.Error("not all ran")
	}
}
