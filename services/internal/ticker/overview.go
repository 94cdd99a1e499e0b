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
}

// Declared lists the program's own schedules.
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
		overview.Soonest = append(overview.Soonest, Upcoming{row.Name, row.Spec, row.Zone, row.Type, row.NextTick, row.Problem})
	}
	return overview, err
}
