package worker_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/apptest"
)

// What asynq documents still holds, for its own clients, servers and Inspector.

func TestWeights(t *testing.T) {
	cfg := servers(t)
	var mu sync.Mutex
	var order []string
	setup := handling(func(ctx context.Context, _ *asynq.Task) error {
		name, _ := asynq.GetQueueName(ctx)
		mu.Lock()
		defer mu.Unlock()
		order = append(order, name)
		return nil
	})
	a := apptest.StartOn(t, cfg, setup)
	a.Drain()
	for name := range cfg.WorkerQueues {
		a.Queue.EnqueueMany(t.Context(), slices.Repeat([]*asynq.Task{asynq.NewTask("t", nil)}, 1000), asynq.Queue(name))
	}
	apptest.StartOn(t, cfg, setup).WaitIdle()

	mu.Lock()
	defer mu.Unlock()
	counts := map[string]int{}
	for _, name := range order[:1000] {
		counts[name]++
	}
	for name, weight := range cfg.WorkerQueues {
		if off := counts[name] - 100*weight; off < -90 || off > 90 { // six standard deviations
			t.Error("of the first 1000:", counts)
		}
	}
}

func TestPausingCancellingUniquenessAndRetries(t *testing.T) {
	a := apptest.StartOn(t, servers(t), handling(func(ctx context.Context, task *asynq.Task) error {
		switch retried, _ := asynq.GetRetryCount(ctx); string(task.Payload()) {
		case "wait":
			<-ctx.Done()
			return ctx.Err()
		case "flaky":
			if retried == 0 {
				return errors.New("not yet")
			}
		}
		_, err := task.ResultWriter().Write([]byte("result"))
		return err
	}))
	inspector, keep := a.Queue.Inspector(), asynq.Retention(time.Hour)
	if err := inspector.PauseQueue("default"); err != nil {
		t.Fatal(err)
	}
	enqueue(t, a, "unique", "t", "u", asynq.Unique(time.Hour))
	enqueue(t, a, "other queue", "t", "", asynq.Queue("low"))
	a.WaitIdle()
	await(t, a, "unique", asynq.TaskStatePending)
	if _, err := a.Queue.Enqueue(t.Context(), "t", []byte("u"), asynq.Unique(time.Hour)); !errors.Is(err, asynq.ErrDuplicateTask) {
		t.Error("a duplicate gave", err)
	}
	if err := inspector.UnpauseQueue("default"); err != nil {
		t.Fatal(err)
	}
	a.WaitIdle()
	enqueue(t, a, "unique again", "t", "u", asynq.Unique(time.Hour), keep)
	enqueue(t, a, "flaky", "t", "flaky", keep)
	enqueue(t, a, "cancelled", "t", "wait", asynq.MaxRetry(0))

	await(t, a, "cancelled", asynq.TaskStateActive)
	apptest.Eventually(t, "the cancellation arrives", func() bool {
		task, _ := inspector.GetTaskInfo("default", "cancelled")
		return inspector.CancelProcessing("cancelled") == nil && task.State == asynq.TaskStateArchived
	})
	if task := await(t, a, "flaky", asynq.TaskStateCompleted); task.Retried != 1 || string(task.Result) != "result" {
		t.Errorf("%+v", task)
	}
	if q, err := inspector.GetQueueInfo("default"); err != nil || q.ProcessedTotal != 5 || q.FailedTotal != 2 || q.Completed != 2 {
		t.Errorf("%+v, %v", q, err)
	}
}

func TestAStockServerSharesTheQueue(t *testing.T) {
	var ours, theirs atomic.Int32
	var seen sync.Map
	counting := func(n *atomic.Int32) asynq.HandlerFunc {
		return func(_ context.Context, task *asynq.Task) error {
			if _, twice := seen.LoadOrStore(string(task.Payload()), true); twice {
				t.Errorf("%s ran twice", task.Payload())
			}
			n.Add(1)
			time.Sleep(5 * time.Millisecond)
			return nil
		}
	}
	a := apptest.StartOn(t, servers(t), handling(counting(&ours)))
	stock := asynq.NewServerFromRedisClient(a.Redis, asynq.Config{TaskCheckInterval: time.Millisecond, LogLevel: asynq.ErrorLevel})
	if err := stock.Start(counting(&theirs)); err != nil {
		t.Fatal(err)
	}
	defer stock.Shutdown()
	var total int32
	for ours.Load() < 100 || theirs.Load() < 100 {
		var tasks []*asynq.Task
		for range 200 {
			total++
			tasks = append(tasks, asynq.NewTask("t", fmt.Append(nil, total)))
		}
		a.Queue.EnqueueMany(t.Context(), tasks)
		a.WaitIdle()
	}
	if ours.Load()+theirs.Load() != total {
		t.Errorf("%d and %d of %d", ours.Load(), theirs.Load(), total)
	}
}

func TestStockToolsSeeAWorkerWithItsWeights(t *testing.T) {
	t.Parallel()
	a := apptest.Start(t, func(*app.App) error { return nil })
	var servers []*asynq.ServerInfo
	apptest.Eventually(t, "the worker is listed", func() bool {
		servers, _ = asynq.NewInspectorFromRedisClient(a.Redis).Servers()
		return len(servers) == 1
	})
	if servers[0].StrictPriority || servers[0].Queues["critical"] != 6 {
		t.Errorf("%+v", servers[0])
	}
}
