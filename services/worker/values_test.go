package worker_test

import (
	"context"
	"fmt"
	"io/fs"
	"runtime"
	"strings"
	"testing"

	"github.com/hibiken/asynq"

	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/services/jobs"
)

type cycle struct{}

func (cycle) Error() string   { return "round" }
func (c cycle) Unwrap() error { return c }

type unprintable struct{}

func (u unprintable) Error() string { panic(u) }

func TestNoWayOfEndingAHandlerStrandsItsWork(t *testing.T) {
	var missing *fs.PathError
	endings := map[string]func() error{
		"a nil *fs.PathError": func() error { return missing },
		"method that panics":  func() error { return fmt.Errorf("open: %w", missing) },
		"wraps itself":        func() error { return cycle{} },
		"cannot be printed":   func() error { panic(unprintable{}) },
		"Goexit":              func() error { runtime.Goexit(); return nil },
	}
	a := apptest.StartOn(t, servers(t), handling(func(_ context.Context, task *asynq.Task) error {
		return endings[strings.Trim(string(task.Payload()), `"`)]()
	}))
	for name := range endings {
		enqueue(t, a, name, "t", name, asynq.MaxRetry(0))
		await(t, a, name, asynq.TaskStateArchived)
		apptest.Eventually(t, "the log says "+name, func() bool { return strings.Contains(a.Log(), name) })

		job, err := a.Jobs.Submit(t.Context(), "t", name, jobs.MaxAttempts(1))
		a.WaitIdle()
		job, _ = a.Jobs.Get(t.Context(), job.ID)
		if err != nil || job.Status != jobs.Failed || !strings.Contains(job.LastError, name) {
			t.Errorf("%s: %+v, %v", name, job, err)
		}
	}
}
