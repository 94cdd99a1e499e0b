package console

import (
	"cmp"
	"context"
	"net/url"
	"slices"
	"strings"

	"github.com/lastcall/lastcall/infra/queue"
	"github.com/lastcall/lastcall/services/internal/jobstore"
)

type tasksPage struct {
	Match  queue.TaskMatch
	Stats  reading[queue.Stats]
	Found  reading[queue.TaskPage]
	Paging paging
}

func (c *Console) tasks(l *look) page {
	p := tasksPage{Match: taskMatchOf(l.query), Stats: read(l, redis, "task counts", c.Queue.Stats)}
	switch {
	case p.Stats.Err != nil:
		p.Found = reading[queue.TaskPage]{Err: p.Stats.Err, Server: redis}
	case p.Match.Queue == "" || p.Match.State == "":
		return page{redirect: link("/tasks", completed(p.Match, p.Stats.Value.Queues).Values())}
	default:
		after := l.query.Get("after")
		key := link("tasks", p.Match.Values(), "after", after)
		p.Found = read(l, redis, key, func(ctx context.Context) (queue.TaskPage, error) {
			return c.Queue.FindTasks(ctx, p.Match, after, pageSize)
		})
	}
	p.Paging = pagingOf("/tasks", l.query, p.Found.Value.Next)
	if p.Found.Value.Partial {
		p.Paging.cutShort(l.query, p.Found.Value.Searched, len(p.Found.Value.Tasks))
	}
	return page{template: "tasks", status: p.Found.status(), Section: "tasks", Title: "Tasks", Data: p}
}

// completed fills in what an address leaves open: the failed tasks of the queue that has most.
func completed(m queue.TaskMatch, queues []queue.Counts) queue.TaskMatch {
	worst := queue.Counts{Name: "default"}
	for _, q := range queues {
		if q.Archived > worst.Archived {
			worst = q
		}
	}
	m.Queue = cmp.Or(m.Queue, worst.Name)
	m.State = cmp.Or(m.State, queue.TaskFailed)
	return m
}

// taskMatchOf is the reverse of [queue.TaskMatch.Values].
func taskMatchOf(query url.Values) queue.TaskMatch {
	return queue.TaskMatch{
		Queue: query.Get("queue"), State: queue.TaskState(query.Get("status")),
		Type: query.Get("type"), Error: query.Get("error"), Kind: query.Get("kind"),
	}
}

func (p tasksPage) linkWith(changes ...string) string {
	return link("/tasks", p.Match.Values(), changes...)
}

func (p tasksPage) Queues() (tabs []tab) {
	for _, q := range p.Stats.Value.Queues {
		t := tab{Text: q.Name, Link: p.linkWith("queue", q.Name), Current: q.Name == p.Match.Queue}
		if q.Archived > 0 {
			t.Count = number(q.Archived) + " failed"
			t.Alarming = true
		}
		tabs = append(tabs, t)
	}
	return tabs
}

// States have the counts of the whole queue, as Redis keeps none by type or error.
func (p tasksPage) States() (tabs []tab) {
	var q queue.Counts
	if i := slices.IndexFunc(p.Stats.Value.Queues, func(q queue.Counts) bool { return q.Name == p.Match.Queue }); i >= 0 {
		q = p.Stats.Value.Queues[i]
	}
	counts := map[queue.TaskState]int{
		queue.TaskWaiting: q.Pending, queue.TaskScheduled: q.Scheduled, queue.TaskRetrying: q.Retry,
		queue.TaskRunning: q.Active, queue.TaskFailed: q.Archived,
	}
	if p.Found.Err == nil {
		counts[p.Match.State] = p.Found.Value.InState
	}
	for _, state := range queue.TaskStates {
		t := tab{Text: capital(string(state)), Link: p.linkWith("status", string(state)), Current: state == p.Match.State}
		if p.Stats.Err != nil {
			t.Count = "unknown"
		} else if n, isCounted := counts[state]; isCounted {
			t.Count = number(n)
			t.Alarming = state == queue.TaskFailed && n > 0
		}
		tabs = append(tabs, t)
	}
	return tabs
}

// Unfiltered is the link that drops the filters, if there are any.
func (p tasksPage) Unfiltered() string {
	bare := queue.TaskMatch{Queue: p.Match.Queue, State: p.Match.State}
	if p.Match == bare {
		return ""
	}
	return link("/tasks", bare.Values())
}

// ForAll is the buttons that act on all that match.
func (p tasksPage) ForAll() []button {
	if p.Found.Err != nil || len(p.Found.Value.Tasks) == 0 && !p.Found.Value.Partial {
		return nil
	}
	return buttonsForAllTasks(p.Match, p.Match.String())
}

func buttonsForAllTasks(m queue.TaskMatch, subject string) (buttons []button) {
	if m.State.CanRetry() {
		buttons = append(buttons, buttonForAll("select-tasks", jobstore.VerbRetry, "Retry", subject, m.Values()))
	}
	if m.State.CanDelete() {
		buttons = append(buttons, buttonForAll("select-tasks", jobstore.VerbCancel, "Delete", subject, m.Values()))
	}
	return buttons
}

// A taskRow is a task in a list.
type taskRow struct{ queue.Task }

func (p tasksPage) Rows() (rows []taskRow) {
	for _, task := range p.Found.Value.Tasks {
		rows = append(rows, taskRow{task})
	}
	return rows
}

func (t taskRow) Buttons() []button {
	return slices.DeleteFunc(taskButtons(t.Task), func(b button) bool { return b.Disabled })
}

func (t taskRow) Preview() string {
	const characters = 200
	beginning := t.Payload[:min(len(t.Payload), 4*characters+1)]
	return clip(characters, strings.Join(strings.Fields(jobstore.Readable(beginning)), " "))
}
