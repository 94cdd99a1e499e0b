package backlog_test

import (
	"errors"
	"fmt"
	"log/slog"
	"testing"

	"github.com/hibiken/asynq"
	"go.uber.org/goleak"

	"github.com/lastcall/lastcall/infra/queue"
	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/services/internal/backlog"
	"github.com/lastcall/lastcall/services/internal/jobstore"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestARunningProcessDeletesTheTasksThatAnotherSelected(t *testing.T) {
	cfg := apptest.Servers(t)
	cfg.Services = []string{"api"}
	a := apptest.StartOn(t, cfg, func(*app.App) error { return nil })
	var tasks []*asynq.Task
	for i := range 2400 {
		tasks = append(tasks, asynq.NewTask(fmt.Sprint("t", i%2), nil, asynq.TaskID(fmt.Sprint(i))))
	}
	a.Queue.EnqueueMany(t.Context(), tasks)

	actions := backlog.NewActions(a.Queue, (*jobstore.Store)(a.Jobs), slog.New(slog.DiscardHandler))
	m := queue.TaskMatch{Queue: "default", State: queue.TaskWaiting, Type: "t1"}
	if _, err := actions.SelectTasks(t.Context(), jobstore.VerbRetry, m); !errors.Is(err, queue.ErrBadMatch) {
		t.Error("a retry of what waits:", err)
	}
	action, err := actions.SelectTasks(t.Context(), jobstore.VerbCancel, m)
	if err != nil || action.Question() != `Delete 1,200 waiting tasks in queue "default" of type "t1"?` {
		t.Fatal(action, err)
	}
	_, lateErr := a.Queue.Enqueue(t.Context(), "t1", nil)
	archiveErr := a.Queue.Inspector().ArchiveTask("default", "7")
	_, err = actions.Confirm(t.Context(), action.ID)
	if err := errors.Join(lateErr, archiveErr, err); err != nil {
		t.Fatal(err)
	}

	apptest.Eventually(t, "the action has finished", func() bool {
		now, _ := actions.Get(t.Context(), action.ID)
		if now.Phase == jobstore.Finished {
			action = now
		}
		return now.Phase == jobstore.Finished
	})
	if got := fmt.Sprint(action.Report(), action.SkippedIDs); got != "Deleted 1,199 of 1,200. Skipped 1 that had changed since.[7]" {
		t.Error(got)
	}
	if left := a.Redis.LLen(t.Context(), "asynq:{default}:pending").Val(); left != 1201 {
		t.Error(left, "are left")
	}
}
