package console

import (
	"context"
	"net/url"

	"github.com/lastcall/lastcall/services/internal/jobstore"
)

type jobsPage struct {
	Match  jobstore.Match
	Counts reading[map[jobstore.JobState]jobstore.Total]
	Found  reading[jobstore.Page]
	Paging paging
}

func (c *Console) jobs(l *look) page {
	p := jobsPage{Match: jobstore.MatchOf(l.query)}
	together(
		func() { p.Counts = c.readCounts(l, p.Match) },
		func() { p.Found = c.readJobs(l, p.Match, l.query.Get("after")) },
	)
	p.Paging = pagingOf("/jobs", l.query, p.Found.Value.Next)
	if p.Found.Value.Partial {
		p.Paging.cutShort(l.query, p.Found.Value.Searched, len(p.Found.Value.Jobs))
	}
	return page{template: "jobs", status: p.Found.status(), Section: "jobs", Title: capital(p.Match.String()), Data: p}
}

func (c *Console) readJobs(l *look, m jobstore.Match, after string) reading[jobstore.Page] {
	return read(l, postgres, link("jobs", m.Values(), "after", after), func(ctx context.Context) (jobstore.Page, error) {
		return c.Jobs.Find(ctx, m, after, pageSize)
	})
}

func (c *Console) readCounts(l *look, m jobstore.Match) reading[map[jobstore.JobState]jobstore.Total] {
	m.State = ""
	key := link("counts", m.Values())
	return read(l, postgres, key, func(ctx context.Context) (map[jobstore.JobState]jobstore.Total, error) {
		return c.Jobs.CountStates(ctx, m)
	})
}

func (p jobsPage) Rows() []jobRow { return jobRows(p.Found.Value.Jobs) }

func (p jobsPage) Tabs() []tab {
	tabs := []tab{{Text: "All", Link: p.linkWith("status", ""), Current: p.Match.State == ""}}
	for _, state := range jobstore.States {
		t := tab{Text: capital(string(state)), Link: p.linkWith("status", string(state)), Current: p.Match.State == state}
		t.Count = "unknown"
		if p.Counts.Err == nil {
			t.Count = p.Counts.Value[state].String()
			t.Alarming = state == jobstore.StateFailed && p.Counts.Value[state].Jobs > 0
		}
		tabs = append(tabs, t)
	}
	return tabs
}

func (p jobsPage) linkWith(changes ...string) string {
	return link("/jobs", p.Match.Values(), changes...)
}

// Unfiltered is the link that drops the filters, if there are any.
func (p jobsPage) Unfiltered() string {
	bare := jobstore.Match{State: p.Match.State}
	if p.Match == bare {
		return ""
	}
	return link("/jobs", bare.Values())
}

// Grouped is the link to the same failures in groups, if the list is of failures.
func (p jobsPage) Grouped() string {
	if p.Match.State != jobstore.StateFailed {
		return ""
	}
	return link("/failures", p.Match.Values(), "status", "", "kind", "")
}

// ForAll is the buttons that act on all that match.
func (p jobsPage) ForAll() []button {
	if p.Match.State == "" || p.Found.Err != nil || len(p.Found.Value.Jobs) == 0 && !p.Found.Value.Partial {
		return nil
	}
	return buttonsForAllJobs(p.Match, p.Match.String())
}

func buttonsForAllJobs(m jobstore.Match, subject string) (buttons []button) {
	for _, verb := range []jobstore.Verb{jobstore.VerbRetry, jobstore.VerbCancel} {
		if verb.Fits(m.State) {
			buttons = append(buttons, buttonForAll("select-jobs", verb, capital(string(verb)), subject, m.Values()))
		}
	}
	return buttons
}

func buttonForAll(action string, verb jobstore.Verb, text, subject string, match url.Values) button {
	return button{
		Key: string(verb), Text: text + " all…", Label: text + " all " + subject,
		Action: link("/actions/"+action, match, "verb", string(verb)),
	}
}
