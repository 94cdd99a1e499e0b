package jobsource

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/lastcall/lastcall/infra/wait"
	"github.com/lastcall/lastcall/services/internal/jobstore"
)

// tidyAfter is so many keyed jobs. Each leaves dead rows at the fronts of small tables,
// and autovacuum comes only once a minute.
const tidyAfter = 10_000

// Giving way takes a tenth of a trader's time at most.
const (
	giveWayFor   = 20 * time.Millisecond
	giveWayEvery = 200 * time.Millisecond
)

// keyedState is what the trader of keyed jobs owes to Postgres besides outcomes.
// It is that loop's own.
type keyedState struct {
	started   []jobstore.Ref // runs with a rate, whose starts are yet to be reported
	alarm     time.Time      // zero is never
	untilTidy int            // jobs
	gaveWayAt time.Time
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

// countJobs reports whether it is time to tidy. The first time comes at random, so that
// workers which start together do not all tidy together.
func (k *keyedState) countJobs(jobs int) bool {
	if k.untilTidy == 0 {
		k.untilTidy = 1 + rand.IntN(tidyAfter)
	}
	k.untilTidy -= jobs
	if k.untilTidy > 0 {
		return false
	}
	k.untilTidy = tidyAfter
	return true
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
	if t.keys.countJobs(len(started)) {
		wait.Wake(t.tidyNow)
	}
	t.giveWay(news.Woken)
}

// giveWay lets another worker have a key that this one has freed, if a lane waits for it
// that this one cannot run. Else its own backlog would always be the quicker.
func (t *trader) giveWay(woken []jobstore.Lane) {
	isForeign := func(lane jobstore.Lane) bool { return !t.canRun(lane) }
	if slices.ContainsFunc(woken, isForeign) && time.Since(t.keys.gaveWayAt) >= giveWayEvery {
		t.keys.gaveWayAt = time.Now()
		wait.For(t.base, giveWayFor)
	}
}

func (s *Source) tidyLoop(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.tidyNow:
			call, cancel := s.callContext(surveyTimeout)
			_ = s.Store.Tidy(call, tidyAfter) // it is only for speed, and the other loops report an outage
			cancel()
		}
	}
}
