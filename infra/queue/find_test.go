package queue_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/lastcall/lastcall/infra/queue"
	"github.com/lastcall/lastcall/services/apptest"
)

func enqueueAs(t *testing.T, c *queue.Client, id, taskType string, opts ...asynq.Option) {
	t.Helper()
	if _, err := c.Enqueue(t.Context(), taskType, []byte(id), append(opts, asynq.TaskID(id))...); err != nil {
		t.Fatal(err)
	}
}

// listed follows Next to the end, and returns the IDs.
func listed(t *testing.T, c *queue.Client, m queue.TaskMatch) string {
	t.Helper()
	m.Queue = "default"
	var ids []string
	for after := ""; ; {
		page, err := c.FindTasks(t.Context(), m, after, 2)
		if err != nil {
			t.Fatal(err)
		}
		for _, task := range page.Tasks {
			ids = append(ids, task.ID)
		}
		if page.Next == "" {
			return strings.Join(ids, " ")
		}
		after = page.Next
	}
}

func TestTasksAreListedTheNextFirst(t *testing.T) {
	c := queue.NewClient(connect(t))
	for i := range 7 {
		enqueueAs(t, c, fmt.Sprint("w", i), fmt.Sprint("t", i%3))
		enqueueAs(t, c, fmt.Sprint("s", i), "t", asynq.ProcessIn(time.Duration(10-i)*time.Hour))
	}
	for m, want := range map[queue.TaskMatch]string{
		{State: queue.TaskWaiting}:             "w0 w1 w2 w3 w4 w5 w6",
		{State: queue.TaskWaiting, Type: "t0"}: "w0 w3 w6",
		{State: queue.TaskScheduled}:           "s6 s5 s4 s3 s2 s1 s0",
		{State: queue.TaskFailed}:              "",
	} {
		if got := listed(t, c, m); got != want {
			t.Errorf("%v: %s", m, got)
		}
	}
}

func TestFailedTasksAreGroupedAndShown(t *testing.T) {
	rdb := connect(t)
	c := queue.NewClient(rdb)
	serve(t, rdb, func(_ context.Context, task *asynq.Task) error {
		return fmt.Errorf("order %s: %w", task.Payload(), asynq.SkipRetry)
	})
	for _, id := range []string{"1", "22", "a@b.org", "status 500"} {
		enqueueAs(t, c, id, "t", asynq.MaxRetry(3))
	}
	var failures queue.TaskFailures
	apptest.Eventually(t, "all have failed", func() bool {
		failures, _ = c.TaskFailures(t.Context(), "default")
		return failures.Searched == 4
	})
	if len(failures.Groups) != 2 || failures.Groups[0].Tasks != 3 || failures.Partial {
		t.Fatalf("%+v", failures)
	}
	if got := listed(t, c, queue.TaskMatch{State: queue.TaskFailed, Kind: failures.Groups[1].Kind}); got != "status 500" {
		t.Error(got)
	}
	task, err := c.GetTask(t.Context(), "default", "22")
	got := fmt.Sprintf("%s %s %s %d %.8s", task.State, task.Type, task.Payload, task.MaxRetry, task.LastError)
	if err != nil || got != "failed t 22 3 order 22" || task.At.IsZero() || task.LastFailedAt.IsZero() {
		t.Errorf("%+v %v", task, err)
	}
}

func TestATaskIsChangedOnlyAsItWasSeen(t *testing.T) {
	c := queue.NewClient(connect(t))
	enqueueAs(t, c, "1", "t", asynq.Unique(time.Hour), asynq.ProcessIn(time.Hour))
	task, err := c.GetTask(t.Context(), "default", "1")
	if err != nil {
		t.Fatal(err)
	}
	for i, step := range []struct {
		act        func(ctx context.Context, queue, id, seen string) error
		seen, want string
	}{
		{c.RetryTask, "scheduled.1", "it has run again since, and is scheduled once more"},
		{c.RetryTask, task.Seen, "<nil>"},
		{c.RetryTask, "", "that cannot be done to a task that is waiting"},
		{c.DeleteTask, task.Seen, "it is no longer scheduled: it is waiting"},
		{c.DeleteTask, "waiting", "<nil>"},
		{c.DeleteTask, "waiting", "no such task"},
	} {
		if err := step.act(t.Context(), "default", "1", step.seen); fmt.Sprint(err) != step.want {
			t.Errorf("step %d: %v", i, err)
		}
	}
	if _, err := c.GetTask(t.Context(), "default", "1"); !errors.Is(err, queue.ErrNoTask) {
		t.Error(err)
	}
	enqueueAs(t, c, "1", "t", asynq.Unique(time.Hour)) // its unique key is free
	if got := listed(t, c, queue.TaskMatch{State: queue.TaskWaiting}); got != "1" {
		t.Error(got)
	}
}
