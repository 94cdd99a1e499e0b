package jobsource

import (
	"context"
	"time"

	"github.com/lastcall/lastcall/infra/wait"
	"github.com/lastcall/lastcall/services/internal/jobstore"
)

// tidyAfter is so many keyed jobs. Each leaves dead rows at the fronts of small tables,
// and autovacuum comes only once a minute.
const tidyAfter = 10_000

// keyedState is what the trader of keyed jobs owes to Postgres besides outcomes.
// It is that loop's own.
type keyedState struct {
	started []jobstore.Ref // runs with a rate, whose starts are yet to be reported
	alarm   time.Time      // zero is never
	untidy  int
}

func (k *keyedState) needsTrade() bool { return len(k.started) > 0 || k.untilAlarm() <= 0 }

func (k *keyedState) untilAlarm() time.Duration {
	if k.alarm.IsZero() {
		return time.Hour
	}
	return time.Until(k.alarm)
}

func (k *keyedState) setAlarm(at time.Time) {
	if k.alarm.IsZero() || at.Before(k.alarm) {
		k.alarm = at
	}
}

// noteLane takes word that a lane has a job at a place, which is due at a time.
func (t *trader) noteLane(lane jobstore.Lane, place jobstore.Cursor, due time.Time) {
	switch {
	case isAlarm(lane):
		t.keys.setAlarm(due)
	case t.canRun(lane):
		t.lanes.note(lane, place, due)
	}
}

// isAlarm recognises the lane with no name, which stands for what any worker can do
// with no free slot.
func isAlarm(lane jobstore.Lane) bool { return lane.Keyed && lane.Type == "" }

func (t *trader) learnOfKeys(news jobstore.KeyedNews, started []jobstore.Ref) {
	t.keys.alarm = time.Time{}
	if news.AlarmIn != nil {
		seconds := min(*news.AlarmIn, time.Hour.Seconds())
		t.keys.alarm = time.Now().Add(time.Duration(seconds * float64(time.Second)))
	}
	t.keys.started = nil
	if news.ReportStarts {
		t.keys.started = started
	}
	for queue, tenant := range news.AfterTenants {
		t.lanes.byName[queue].afterTenant = tenant
	}
	for _, lane := range news.Ready {
		t.noteLane(lane, jobstore.Cursor{}, time.Now())
	}
	t.keys.untidy += len(started)
	if t.keys.untidy >= tidyAfter {
		t.keys.untidy = 0
		wait.Wake(t.tidyNow)
	}
}

func (s *Source) tidyLoop(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.tidyNow:
			call, cancel := s.callContext(surveyTimeout)
			_ = s.Store.Tidy(call) // it is only for speed, and the other loops report an outage
			cancel()
		}
	}
}
