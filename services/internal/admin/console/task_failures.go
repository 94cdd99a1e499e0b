package console

import (
	"context"
	"fmt"

	"github.com/lastcall/lastcall/infra/queue"
)

type taskFailuresPage struct {
	Queue    string
	Failures reading[queue.TaskFailures]
}

func (c *Console) taskFailures(l *look) page {
	p := taskFailuresPage{Queue: l.query.Get("queue")}
	p.Failures = read(l, redis, "task failures "+p.Queue, func(ctx context.Context) (queue.TaskFailures, error) {
		return c.Queue.TaskFailures(ctx, p.Queue)
	})
	return page{
		template: "task_failures", status: p.Failures.status(), Section: "tasks", Title: "Failed tasks by error", Data: p,
	}
}

func (p taskFailuresPage) Groups() (groups []failureGroup) {
	for _, g := range p.Failures.Value.Groups {
		m := queue.TaskMatch{Queue: p.Queue, State: queue.TaskFailed, Type: g.Type, Kind: g.Kind}
		subject := fmt.Sprintf("%s tasks that failed with: %s", clip(255, g.Type), clip(100, g.Error))
		groups = append(groups, failureGroup{
			Key: g.Type + " " + g.Kind, Type: g.Type, Error: g.Error, Count: number(g.Tasks),
			FirstAt: g.FirstAt, LastAt: g.LastAt, List: link("/tasks", m.Values()), Latest: taskLink(p.Queue, g.Task),
			MayBeOlder: p.Failures.Value.Partial,
			Buttons:    buttonsForAllTasks(m, subject),
		})
	}
	return groups
}
