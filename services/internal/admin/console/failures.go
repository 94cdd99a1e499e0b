package console

import (
	"context"
	"fmt"

	"github.com/lastcall/lastcall/services/internal/jobstore"
)

type failuresPage struct {
	Match    jobstore.Match
	Failures reading[jobstore.Failures]
}

func (c *Console) failures(l *look) page {
	p := failuresPage{Match: jobstore.MatchOf(l.query)}
	p.Match.State = jobstore.StateFailed
	p.Failures = c.readFailures(l, p.Match)
	return page{template: "failures", status: p.Failures.status(), Section: "jobs", Title: "Failed jobs by error", Data: p}
}

func (c *Console) readFailures(l *look, m jobstore.Match) reading[jobstore.Failures] {
	return read(l, postgres, link("failures", m.Values()), func(ctx context.Context) (jobstore.Failures, error) {
		return c.Jobs.Failures(ctx, m)
	})
}

func (p failuresPage) List() string { return link("/jobs", p.Match.Values()) }

func (p failuresPage) Groups() (groups []failureGroup) {
	for _, g := range p.Failures.Value.Groups {
		m := p.Match
		m.Type = g.Type
		m.Kind = g.Kind
		groups = append(groups, failureGroup{
			Key: g.Type + " " + g.Kind, Type: g.Type, Error: g.Error, Count: g.Total.String(),
			FirstAt: g.FirstAt, LastAt: g.LastAt, List: link("/jobs", m.Values()), Latest: jobLink(g.Job),
			MayBeOlder: g.Total.Precision != jobstore.Exact,
			Buttons:    buttonsForAllJobs(m, fmt.Sprintf("%s jobs that failed with: %s", g.Type, clip(100, g.Error))),
		})
	}
	return groups
}
