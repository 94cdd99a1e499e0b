package console

import (
	"cmp"
	"context"
	"net/http"
	"strings"

	"github.com/lastcall/lastcall/infra/queue"
	"github.com/lastcall/lastcall/services/internal/jobstore"
)

type findPage struct {
	Noun, ID string
	Unknown  []reading[string] // the servers that could not say
}

// find leads to the job or the task with an ID.
func (c *Console) find(l *look) page {
	id := strings.TrimSpace(l.query.Get("id"))
	job := c.readJob(l, jobstore.IDIn(id))
	if job.Err == nil {
		return page{redirect: jobLink(job.Value.ID)}
	}
	inQueue := read(l, redis, "queue of "+id, func(ctx context.Context) (string, error) { return c.queueOfTask(ctx, id) })
	if inQueue.Err == nil {
		return page{redirect: taskLink(inQueue.Value, id)}
	}

	p := findPage{Noun: "job or task", ID: id}
	for _, r := range []reading[string]{{Err: job.Err, Server: postgres}, inQueue} {
		if !isMissing(r.Err) {
			p.Unknown = append(p.Unknown, r)
		}
	}
	if p.Unknown == nil {
		return missing("", p.Noun, id)
	}
	return page{template: "find", Title: "Find", Data: p}
}

func (c *Console) queueOfTask(ctx context.Context, id string) (string, error) {
	stats, err := c.Queue.Stats(ctx)
	for _, q := range stats.Queues {
		if _, err := c.Queue.GetTask(ctx, q.Name, id); !isMissing(err) {
			return q.Name, err
		}
	}
	return "", cmp.Or(err, queue.ErrNoTask)
}

// missing is the page for an ID that nothing has.
func missing(section, noun, id string) page {
	return page{
		template: "find", status: http.StatusNotFound, Section: section, Title: "Not found",
		Data: findPage{Noun: noun, ID: id},
	}
}
