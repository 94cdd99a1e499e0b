package console

import (
	"context"
	"fmt"
	"net/url"

	"github.com/lastcall/lastcall/infra/queue"
)

type taskPage struct {
	Task reading[queue.Task]
}

func (c *Console) task(l *look) page {
	name, id := l.query.Get("queue"), l.query.Get("id")
	task := read(l, redis, taskLink(name, id), func(ctx context.Context) (queue.Task, error) {
		return c.Queue.GetTask(ctx, name, id)
	})
	if isMissing(task.Err) {
		return missing("tasks", "task", id)
	}
	return page{template: "task", status: task.status(), Section: "tasks", Title: "Task", Data: taskPage{task}}
}

// Buttons are always both, so that neither takes the other's place.
func (p taskPage) Buttons() []button { return taskButtons(p.Task.Value) }

func taskButtons(task queue.Task) []button {
	query := url.Values{"queue": {task.Queue}, "id": {task.ID}, "seen": {task.Seen}}
	subject := fmt.Sprintf("%s task %s", clip(255, task.Type), clip(255, task.ID))
	return []button{{
		Key: "retry", Text: "Retry", Label: "Retry " + subject, Done: "Retried",
		Action: link("/actions/retry-task", query), Disabled: !task.State.CanRetry(),
	}, {
		Key: "delete", Text: "Delete", Label: "Delete " + subject, Done: "Deleted", Confirm: "Delete this task for good?",
		Action: link("/actions/delete-task", query), Disabled: !task.State.CanDelete(),
	}}
}

func (c *Console) retryTask(ctx context.Context, query url.Values) outcome {
	name, id := query.Get("queue"), query.Get("id")
	if err := c.Queue.RetryTask(ctx, name, id, query.Get("seen")); err != nil {
		return failed(err, redis).linking("See the task", taskLink(name, id))
	}
	return done("Retried the task.").linking(clip(255, id), taskLink(name, id))
}

func (c *Console) deleteTask(ctx context.Context, query url.Values) outcome {
	name, id := query.Get("queue"), query.Get("id")
	if err := c.Queue.DeleteTask(ctx, name, id, query.Get("seen")); err != nil {
		return failed(err, redis).linking("See the task", taskLink(name, id))
	}
	return done("Deleted the task %s.", clip(255, id))
}
