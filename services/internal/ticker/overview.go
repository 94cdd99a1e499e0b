package ticker

import (
	"context"
	"time"

	"github.com/lastcall/lastcall/services/internal/jobstore"
)

// An Overview is what operators see of the stored schedules.
type Overview struct {
	jobstore.ScheduleCounts
	Soonest []Upcoming `json:"soonest"` // those that are stuck come first
}

// An Upcoming is a schedule and its next tick.
type Upcoming struct {
	Name    string    `json:"name"`
	Spec    string    `json:"spec"`
	Zone    string    `json:"zone"`
	Type    string    `json:"type"`
	Next    time.Time `json:"next"`
	Problem string    `json:"problem,omitempty"`
	LastJob string    `json:"last_job,omitempty"`
}

func upcoming(row jobstore.Schedule) Upcoming {
	return Upcoming{row.Name, row.Spec, row.Zone, row.Type, row.NextTick, row.Problem, row.LastJob}
}

// Declared lists the program's own schedules, without their last jobs.
func (t *Ticker) Declared() (list []Upcoming) {
	for _, d := range t.declared {
		list = append(list, Upcoming{Name: d.Name, Spec: d.Spec, Zone: d.Zone, Type: d.Type, Next: d.next(time.Now())})
	}
	return list
}

// Overview counts the stored schedules, and lists the first n.
func (t *Ticker) Overview(ctx context.Context, n int) (Overview, error) {
	counts, err := t.store.CountSchedules(ctx)
	if err != nil {
		return Overview{}, err
	}
	rows, err := t.store.SoonestSchedules(ctx, n)
	overview := Overview{ScheduleCounts: counts, Soonest: []Upcoming{}}
	for _, row := range rows {
		overview.Soonest = append(overview.Soonest, upcoming(row))
	}
	return overview, err
}

// Stored returns a page of the stored schedules, in the order of their names.
func (t *Ticker) Stored(ctx context.Context, prefix, after string, limit int) ([]Upcoming, error) {
	rows, err := t.listRows(ctx, prefix, after, limit)
	var list []Upcoming
	for _, row := range rows {
		list = append(list, upcoming(row))
	}
	return list, err
}
