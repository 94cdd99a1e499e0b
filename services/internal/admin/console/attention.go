package console

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lastcall/lastcall/services/internal/history"
	"github.com/lastcall/lastcall/services/internal/jobstore"
	"github.com/lastcall/lastcall/supervisor"
)

// This file decides what the overview leads with.

const (
	stalledAfter = time.Minute     // for which a queue's next task or job has waited
	namedGroups  = 3               // of failures
	unservedFor  = 5 * time.Second // less may be a deploy
)

// A concern is one thing that needs attention.
type concern struct {
	Level  string // "bad" or "warn"
	Text   string
	Detail string // an error, or the like
	Link   string // may be empty
}

func bad(link, format string, args ...any) concern {
	return concern{Level: "bad", Text: fmt.Sprintf(format, args...), Link: link}
}

func warning(link, format string, args ...any) concern {
	return concern{Level: "warn", Text: fmt.Sprintf(format, args...), Link: link}
}

func (c concern) because(detail string) concern {
	c.Detail = clip(200, detail)
	return c
}

// Concerns is empty only if all is known to be well. The grave ones come first.
func (p overviewPage) Concerns() []concern {
	all := slices.Concat(
		p.ofServers(), p.ofProcess(), p.ofFailures(), p.ofLines(), p.ofQueues(), p.ofInstances(), p.ofSchedules())
	slices.SortStableFunc(all, func(a, b concern) int { return strings.Compare(a.Level, b.Level) })
	return all
}

func (p overviewPage) ofServers() (concerns []concern) {
	pings := map[string]error{}
	for _, result := range p.Servers.Value {
		pings[result.Name] = result.Err
	}
	tell := func(name server, ping, reading error, subjects string) {
		if reading != nil {
			c := bad("", "%s could not be read, so %s are unknown", name, subjects)
			concerns = append(concerns, c.because(reading.Error()))
		} else if ping != nil {
			concerns = append(concerns, bad("", "%s fails its check", name).because(ping.Error()))
		}
	}
	tell(postgres, pings["database"],
		cmp.Or(p.Backlog.PostgresErr, p.Failures.Err, p.Blockers.Err, p.Schedules.Err, p.Live.Err, p.Ended.Err),
		"jobs, schedules and instances")
	tell(redis, pings["redis"], p.Backlog.RedisErr, "tasks and pauses")
	return concerns
}

func (p overviewPage) ofProcess() (concerns []concern) {
	if err := cmp.Or(p.Servers.Err, p.Checks.Err); err != nil {
		concerns = append(concerns, warning("", "The checks are unknown").because(err.Error()))
	}
	for _, check := range p.Checks.Value {
		if check.Err != nil {
			concerns = append(concerns, bad("", "The check %s is down", check.Name).because(check.Err.Error()))
		}
	}
	for _, s := range p.Tree {
		if s.Err != nil && !s.Supervisor {
			c := bad("", "The service %s has failed", strings.TrimPrefix(s.Path, "app/")).because(s.Err.Error())
			if s.State == supervisor.Restarting {
				c.Text += ", and is being restarted"
			}
			concerns = append(concerns, c)
		}
	}
	return concerns
}

func (p overviewPage) ofFailures() (concerns []concern) {
	groups := p.Failures.Value.Groups
	for _, g := range groups[:min(len(groups), namedGroups)] {
		list := link("/jobs", jobstore.Match{State: jobstore.StateFailed, Type: g.Type, Kind: g.Kind}.Values())
		c := bad(list, "%s %s jobs have failed, the latest %s", capital(g.Total.String()), g.Type, relative(g.LastAt))
		if g.Total.String() == "1" {
			c = bad(jobLink(g.Job), "1 %s job has failed, %s", g.Type, relative(g.LastAt))
		}
		concerns = append(concerns, c.because(g.Error))
	}
	if more := len(groups) - namedGroups; more > 0 {
		concerns = append(concerns, bad("/failures", "Jobs have failed in %s", plural(more, "more way")))
	}
	for _, q := range p.Backlog.Queues {
		if q.Archived > 0 {
			list := link("/task-failures", nil, "queue", q.Name)
			concerns = append(concerns, bad(list, "%s in the queue %s", plural(q.Archived, "failed task"), q.Name))
		}
	}
	return concerns
}

// blockers are the failed jobs that hold back the rest of their lines.
var blockers = jobstore.Match{State: jobstore.StateFailed, Blocks: "order"}

func (p overviewPage) ofLines() []concern {
	found := p.Blockers.Value
	if len(found.Jobs) == 0 && found.Partial {
		return []concern{warning(link("/jobs", blockers.Values()), "Too many jobs have failed to tell if a line is blocked")}
	}
	if len(found.Jobs) == 0 {
		return nil
	}
	var lines []string
	for _, job := range found.Jobs {
		for _, key := range job.Keys {
			if line, isOrder := strings.CutPrefix(key, string(jobstore.OrderKey)+":"); isOrder {
				lines = append(lines, line)
			}
		}
	}
	count := plural(len(found.Jobs), "line")
	if found.Next != "" {
		count = "At least " + count
	}
	c := bad(link("/jobs", blockers.Values()), "%s blocked by a job that has failed", count)
	return []concern{c.because(strings.Join(lines, ", "))}
}

func (p overviewPage) ofQueues() (concerns []concern) {
	for _, q := range p.Backlog.Queues {
		list := link("/tasks", nil, "queue", q.Name, "status", "waiting")
		if q.LongestWait() > q.OldestSeconds {
			list = link("/jobs", nil, "queue", q.Name, "status", "waiting")
		}
		switch waited := q.LongestWait(); {
		case q.Paused:
			concerns = append(concerns, warning(list, "The queue %s is paused", q.Name))
		case q.Unserved && waited > unservedFor.Seconds():
			concerns = append(concerns, bad(list, "The queue %s has work waiting, and no live worker serves it", q.Name))
		case waited > stalledAfter.Seconds():
			concerns = append(concerns, warning(list, "The queue %s is stalled: work has waited for %s", q.Name, seconds(waited)))
		}
	}
	return concerns
}

func (p overviewPage) ofInstances() (concerns []concern) {
	var silent, died, closeCalls []string
	for _, i := range p.Live.Value {
		if i.State == history.Unknown {
			silent = append(silent, i.Name)
		} else if d := i.Draining; d != nil && d.IsClose() {
			concerns = append(concerns,
				warning("/instances", "The %s of %s still drains, and its timeout is %s", d.Service, i.Name, relative(d.Until)))
		}
	}
	for _, i := range p.Ended.Value {
		if i.Shutdown == nil {
			died = append(died, i.Name)
			continue
		}
		if i.Shutdown.Failed {
			died = append(died, fmt.Sprintf("%s (%s)", i.Name, i.Shutdown.Cause))
		}
		for _, d := range i.Shutdown.Drains {
			if d.WasClose() {
				closeCalls = append(closeCalls,
					fmt.Sprintf("%s of %s: %s of %s", d.Service, i.Name, seconds(d.Seconds), seconds(d.Timeout)))
			}
		}
	}
	tell := func(names []string, c concern) {
		if names != nil {
			concerns = append(concerns, c.because(strings.Join(names, "; ")))
		}
	}
	tell(died, bad("/shutdowns", "%s died or failed in the last hour", plural(len(died), "instance")))
	tell(silent, warning("/instances", "%s not heard from since Postgres was away", plural(len(silent), "instance")))
	tell(closeCalls, warning("/shutdowns", "%s came near the timeout in the last hour", plural(len(closeCalls), "drain")))
	return concerns
}

func (p overviewPage) ofSchedules() (concerns []concern) {
	if lacksWorker(p.Live) && p.Declared+p.Schedules.Value.Stored > 0 {
		concerns = append(concerns, bad("/schedules", "No worker is up, so no schedule fires"))
	}
	stuck := stuckOf(p.Schedules.Value)
	for _, s := range stuck {
		its := link("/schedules", nil, "prefix", s.Name)
		concerns = append(concerns, warning(its, "The schedule %s is stuck", s.Name).because(s.Problem))
	}
	if more := p.Schedules.Value.Stuck - len(stuck); more > 0 {
		concerns = append(concerns, warning("/schedules", "%s stuck", plural(more, "more schedule")))
	}
	return concerns
}
