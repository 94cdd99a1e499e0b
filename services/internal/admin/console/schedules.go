package console

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/lastcall/lastcall/services/internal/history"
	"github.com/lastcall/lastcall/services/internal/jobstore"
	"github.com/lastcall/lastcall/services/internal/ticker"
)

type schedulesPage struct {
	Prefix           string
	Declared, Stored reading[[]scheduleRow]
	Overview         reading[ticker.Overview]
	Live             reading[[]history.Instance]
	Paging           paging
}

// A scheduleRow is a schedule and its last run.
type scheduleRow struct {
	ticker.Upcoming
	Known bool                  // whether its last run could be read
	Last  *jobstore.ScheduleRun // nil if it has had none, or that is no longer kept
}

func (c *Console) schedules(l *look) page {
	p := schedulesPage{Prefix: l.query.Get("prefix")}
	after := l.query.Get("after")
	together(
		func() { p.Declared = read(l, postgres, "declared schedules", c.declaredSchedules) },
		func() { p.Overview = c.readSchedules(l) },
		func() { p.Live = c.readLive(l) },
		func() {
			key := link("stored schedules", nil, "prefix", p.Prefix, "after", after)
			p.Stored = read(l, postgres, key, func(ctx context.Context) ([]scheduleRow, error) {
				return c.storedSchedules(ctx, p.Prefix, after)
			})
		},
	)
	if p.Declared.Err != nil { // the program knows all but their last runs
		p.Declared.Value = nil
		for _, schedule := range c.Schedules.Declared() {
			p.Declared.Value = append(p.Declared.Value, scheduleRow{Upcoming: schedule})
		}
	}
	next := ""
	if len(p.Stored.Value) > pageSize {
		p.Stored.Value = p.Stored.Value[:pageSize]
		next = p.Stored.Value[pageSize-1].Name
	}
	p.Paging = pagingOf("/schedules", l.query, next)
	return page{template: "schedules", status: p.Stored.status(), Section: "schedules", Title: "Schedules", Data: p}
}

func (c *Console) readSchedules(l *look) reading[ticker.Overview] {
	const soonest = 10
	return read(l, postgres, "schedules", func(ctx context.Context) (ticker.Overview, error) {
		return c.Schedules.Overview(ctx, soonest)
	})
}

func (c *Console) declaredSchedules(ctx context.Context) ([]scheduleRow, error) {
	declared := c.Schedules.Declared()
	var names []string
	for _, schedule := range declared {
		names = append(names, schedule.Name)
	}
	lastJobs, err := c.Jobs.LastJobsOfDeclared(ctx, names)
	if err != nil {
		return nil, err
	}
	for i, schedule := range declared {
		declared[i].LastJob = lastJobs[schedule.Name]
	}
	return c.withLastRuns(ctx, declared)
}

// storedSchedules returns one more than a page, if there is one more.
func (c *Console) storedSchedules(ctx context.Context, prefix, after string) ([]scheduleRow, error) {
	stored, err := c.Schedules.Stored(ctx, prefix, after, pageSize+1)
	if err != nil {
		return nil, err
	}
	return c.withLastRuns(ctx, stored)
}

func (c *Console) withLastRuns(ctx context.Context, schedules []ticker.Upcoming) ([]scheduleRow, error) {
	var ids []string
	for _, schedule := range schedules {
		if schedule.LastJob != "" {
			ids = append(ids, schedule.LastJob)
		}
	}
	runs, err := c.Jobs.ScheduleRuns(ctx, ids)
	if err != nil {
		return nil, err
	}
	rows := make([]scheduleRow, len(schedules))
	for i, schedule := range schedules {
		rows[i] = scheduleRow{Upcoming: schedule, Known: true}
		if run, isKept := runs[schedule.LastJob]; isKept {
			rows[i].Last = &run
		}
	}
	return rows, nil
}

// Unfired reports whether it is known that no worker is up.
func (p schedulesPage) Unfired() bool { return lacksWorker(p.Live) }

func lacksWorker(live reading[[]history.Instance]) bool {
	isWorker := func(i history.Instance) bool { return slices.Contains(i.Services, "worker") }
	return live.Err == nil && !slices.ContainsFunc(live.Value, isWorker)
}

// Stuck is the stored schedules that are stuck the longest.
func (p schedulesPage) Stuck() []ticker.Upcoming { return stuckOf(p.Overview.Value) }

func stuckOf(overview ticker.Overview) []ticker.Upcoming {
	return slices.DeleteFunc(slices.Clone(overview.Soonest), func(s ticker.Upcoming) bool { return s.Problem == "" })
}

func (s scheduleRow) When() string { return strings.TrimSpace(s.Spec + " " + s.Zone) }

func (s scheduleRow) Buttons() []button {
	return []button{{
		Key: "run", Text: "Run now", Label: fmt.Sprintf("Run %s now", s.Name), Disabled: !s.Known,
		Action: link("/actions/run-schedule", nil, "id", s.Name, "seen", s.LastJob),
	}}
}

func (c *Console) runSchedule(ctx context.Context, query url.Values) outcome {
	name := query.Get("id")
	id, err := c.Schedules.RunNow(ctx, name, query.Get("seen"))
	switch {
	case errors.Is(err, jobstore.ErrConflict) && id != "":
		return failed(err, postgres).linking("See its last job", jobLink(id))
	case err != nil:
		return failed(err, postgres)
	}
	return done("Submitted a job for the schedule %s.", name).linking(id, jobLink(id))
}
