package console

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/lastcall/lastcall/services/internal/backlog"
	"github.com/lastcall/lastcall/services/internal/history"
	"github.com/lastcall/lastcall/services/internal/jobstore"
	"github.com/lastcall/lastcall/services/internal/probes"
	"github.com/lastcall/lastcall/services/internal/ticker"
	"github.com/lastcall/lastcall/supervisor"
)

type overviewPage struct {
	Tree            []supervisor.Status
	Servers, Checks reading[[]probes.Result]
	Backlog         backlog.Backlog
	Failures        reading[jobstore.Failures]
	Blockers        reading[jobstore.Page]
	Schedules       reading[ticker.Overview]
	Declared        int // schedules
	Live, Ended     reading[[]history.Instance]
	Chart           reading[chart]
}

func (c *Console) overview(l *look) page {
	p := overviewPage{Tree: c.Tree(), Declared: len(c.Schedules.Declared())}
	together(
		func() { p.Servers = c.readChecks(l, "servers", c.Probes.Servers) },
		func() { p.Checks = c.readChecks(l, "checks", c.Probes.Checks) },
		func() { p.Backlog = c.readBacklog(l) },
		func() { p.Failures = c.readFailures(l, jobstore.Match{State: jobstore.StateFailed}) },
		func() { p.Blockers = c.readJobs(l, blockers, "") },
		func() { p.Schedules = c.readSchedules(l) },
		func() { p.Live = c.readLive(l) },
		func() { p.Ended = c.readEndedLately(l) },
		func() { p.Chart = read(l, postgres, "chart", inTurn(c.historyTurn, c.drawChart)) },
	)
	return page{template: "overview", Section: "overview", Title: "Overview", Data: p}
}

func (c *Console) readChecks(l *look, key string, checks []*probes.Check) reading[[]probes.Result] {
	return read(l, "the checks", key, func(context.Context) ([]probes.Result, error) {
		return probes.Run(checks, c.Probes.Timeout), nil
	})
}

func (c *Console) readBacklog(l *look) backlog.Backlog {
	r := read(l, redis, "backlog", func(ctx context.Context) (backlog.Backlog, error) { return c.Backlog.Read(ctx), nil })
	if r.Err != nil {
		return backlog.Backlog{RedisErr: r.Err, PostgresErr: r.Err}
	}
	return r.Value
}

func (c *Console) drawChart(ctx context.Context) (chart, error) {
	since := time.Now().Truncate(time.Minute).Add(-(chartMinutes - 1) * time.Minute)
	activity, err := c.History.Activity(ctx, since)
	return newChart(activity, since), err
}

// A serviceRow is a service of this process.
type serviceRow struct {
	supervisor.Status
	Shown string // its state, or its server's
}

// Services shows a pool as down if its server is, though as a service it runs.
func (p overviewPage) Services() (rows []serviceRow) {
	for _, s := range p.Tree {
		row := serviceRow{s, string(s.State)}
		i := slices.IndexFunc(p.Servers.Value, func(r probes.Result) bool { return "app/"+r.Name == s.Path })
		if i >= 0 && p.Servers.Value[i].Err != nil {
			row.Shown = "down"
		}
		rows = append(rows, row)
	}
	return rows
}

// A queueRow is a queue's card.
type queueRow struct {
	backlog.Queue
	TasksKnown bool // as is whether it is paused
}

func (p overviewPage) Queues() (rows []queueRow) {
	for _, q := range p.Backlog.Queues {
		rows = append(rows, queueRow{q, p.Backlog.RedisErr == nil})
	}
	return rows
}

// A queueCount is one number on a queue's card.
type queueCount struct {
	Name        string
	N           int
	Link, Label string
}

func (q queueRow) count(noun, name, state string, n int) queueCount {
	return queueCount{
		Name: name, N: n, Link: link("/"+noun, nil, "queue", q.Name, "status", state),
		Label: name + " " + noun + " in " + q.Name,
	}
}

func (q queueRow) JobCounts() []queueCount {
	return []queueCount{
		q.count("jobs", "Waiting", "waiting", q.Jobs.Waiting),
		q.count("jobs", "Running", "running", q.Jobs.Running),
		q.count("jobs", "Scheduled", "scheduled", q.Jobs.Scheduled),
		q.count("jobs", "Retrying", "retrying", q.Jobs.Retrying),
		q.count("jobs", "Failed", "failed", q.Jobs.Failed),
		q.count("jobs", "Held", "waiting", q.Jobs.Held),
	}
}

func (q queueRow) TaskCounts() []queueCount {
	return []queueCount{
		q.count("tasks", "Waiting", "waiting", q.Pending),
		q.count("tasks", "Running", "running", q.Active),
		q.count("tasks", "Scheduled", "scheduled", q.Scheduled),
		q.count("tasks", "Retrying", "retrying", q.Retry),
		q.count("tasks", "Failed", "failed", q.Archived),
	}
}

func (q queueRow) Buttons() []button {
	verb := "pause"
	if q.Paused {
		verb = "resume"
	}
	return []button{{
		Key: "pause", Text: capital(verb), Label: capital(verb) + " " + q.Name,
		Action: link("/actions/"+verb, nil, "queue", q.Name), Disabled: !q.TasksKnown,
	}}
}

func (c *Console) pause(ctx context.Context, query url.Values) outcome {
	return c.setPaused(ctx, query.Get("queue"), true)
}

func (c *Console) resume(ctx context.Context, query url.Values) outcome {
	return c.setPaused(ctx, query.Get("queue"), false)
}

func (c *Console) setPaused(ctx context.Context, name string, wanted bool) outcome {
	if strings.TrimSpace(name) == "" {
		return refused(http.StatusBadRequest, "no queue was named")
	}
	set, past := c.Queue.Inspector().UnpauseQueue, "resumed"
	if wanted {
		set, past = c.Queue.Inspector().PauseQueue, "paused"
	}
	err := set(name)
	if err == nil {
		return done("%s the queue %s.", capital(past), name)
	}
	// asynq's error for a queue that is so already has no type.
	if paused, askErr := c.Queue.Paused(ctx, []string{name}); askErr == nil && paused[name] == wanted {
		return refused(http.StatusConflict, "the queue "+name+" has been "+past+" already")
	}
	return failed(err, redis)
}
