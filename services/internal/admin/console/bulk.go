package console

import (
	"context"
	"errors"
	"net/url"
	"time"

	"github.com/lastcall/lastcall/infra/queue"
	"github.com/lastcall/lastcall/services/internal/jobstore"
)

// selectTimeout is for noting which jobs match. They may be a million.
const selectTimeout = time.Minute

// A bulkPage asks before an action on all that match, and then shows its progress.
type bulkPage struct {
	Action reading[jobstore.Action]
}

func (c *Console) bulk(l *look) page {
	id := l.PathValue("id")
	action := read(l, postgres, "bulk "+id, func(ctx context.Context) (jobstore.Action, error) {
		return c.Actions.Get(ctx, id)
	})
	if isMissing(action.Err) {
		return missing("", "action", id)
	}
	section := "jobs"
	if action.Value.Tasks {
		section = "tasks"
	}
	return page{template: "bulk", Section: section, Title: "All that match", Data: bulkPage{action}}
}

// Verb is the action's, as its button had it.
func (p bulkPage) Verb() string {
	if a := p.Action.Value; a.Tasks && a.Verb == jobstore.VerbCancel {
		return "Delete"
	}
	return capital(string(p.Action.Value.Verb))
}

// List is the link to the list that the action was made from.
func (p bulkPage) List() string {
	if p.Action.Value.Tasks {
		return "/tasks?" + p.Action.Value.Filter
	}
	return "/jobs?" + p.Action.Value.Filter
}

// Buttons are always both, so that neither takes the other's place.
func (p bulkPage) Buttons() []button {
	a := p.Action.Value
	text := p.Verb() + " " + number(a.Total)
	return []button{{
		Key: "confirm", Text: text, Label: text + " " + a.Subject, Action: link("/actions/confirm", nil, "id", a.ID),
		Disabled: a.Phase != jobstore.Proposed || a.Total == 0,
	}, {
		Key: "stop", Text: "Stop", Label: "Stop", Action: link("/actions/stop", nil, "id", a.ID),
		Disabled: a.Phase != jobstore.Underway,
	}}
}

func (c *Console) selectJobs(ctx context.Context, query url.Values) outcome {
	return toBulkPage(c.Actions.SelectJobs(ctx, jobstore.Verb(query.Get("verb")), jobstore.MatchOf(query)))
}

func (c *Console) selectTasks(ctx context.Context, query url.Values) outcome {
	return toBulkPage(c.Actions.SelectTasks(ctx, jobstore.Verb(query.Get("verb")), taskMatchOf(query)))
}

func (c *Console) confirm(ctx context.Context, query url.Values) outcome {
	return toBulkPage(c.Actions.Confirm(ctx, query.Get("id")))
}

func (c *Console) stopBulk(ctx context.Context, query url.Values) outcome {
	return toBulkPage(c.Actions.Stop(ctx, query.Get("id")))
}

func toBulkPage(action jobstore.Action, err error) outcome {
	switch {
	case errors.Is(err, queue.ErrUnavailable):
		return failed(err, redis)
	case err != nil:
		return failed(err, postgres)
	}
	return outcome{redirect: "/bulk/" + url.PathEscape(action.ID)}
}
