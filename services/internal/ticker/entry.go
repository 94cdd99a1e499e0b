package ticker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lastcall/lastcall/services/internal/jobstore"
	"github.com/lastcall/lastcall/services/jobs"
)

// maxCatchUp bounds the jobs that one schedule submits at once.
const maxCatchUp = 1000

// An Entry is one schedule. It converts to package scheduler's type.
type Entry struct {
	Spec      string
	Zone      string
	Type      string
	Payload   any
	Options   []jobs.Option
	Name      string
	CatchUp   int
	NoOverlap bool
}

func (e Entry) options() []jobs.Option {
	return append([]jobs.Option{jobstore.AttemptOnce}, e.Options...)
}

func (e Entry) explain(err error) error {
	return fmt.Errorf("schedule %s (%q): %w", e.Name, e.Spec, err)
}

// prepare returns the job of which each tick submits a copy.
func (t *Ticker) prepare(e Entry) (*jobstore.Submission, error) {
	return jobstore.Prepare(context.Background(), t.store, e.Type, e.Payload, e.options())
}

// check finds the mistakes in an entry, and returns its timetable and its job.
func (t *Ticker) check(e Entry) (timetable, *jobstore.Submission, error) {
	next, err := parse(e.Spec, e.Zone)
	if err != nil {
		return nil, nil, err
	}
	job, err := t.prepare(e)
	switch {
	case err != nil:
	case job.IdempotencyKey != "" || !job.RunAt.IsZero():
		err = errors.New("its options cannot have IdempotencyKey or RunAt, as all ticks would share them")
	case e.CatchUp < 0 || e.CatchUp > maxCatchUp:
		err = fmt.Errorf("its CatchUp must be from 0 to %d", maxCatchUp)
	case e.CatchUp > 1 && e.NoOverlap:
		err = errors.New("NoOverlap would skip the ticks that CatchUp asks for; " +
			"to run them all, one at a time, give it the option jobs.Limit with 1")
	case e.CatchUp > 1 && job.Unique != "":
		err = errors.New("a unique key would merge the ticks that CatchUp asks for")
	}
	return next, job, err
}

// The headers in which a job has its tick. They are stored, so they must not change.
const (
	tickHeader = "tick"
	zoneHeader = "tick_zone"
)

// jobFor returns the job of one tick.
func (e Entry) jobFor(tick time.Time, job *jobstore.Submission) *jobstore.Submission {
	_, zone := splitZone(e.Spec, e.Zone)
	return job.Copy(map[string]string{tickHeader: inZone(tick, zone).Format(time.RFC3339Nano), zoneHeader: zone})
}

// TickOf returns the tick of the job that a handler is running.
func TickOf(ctx context.Context) (time.Time, bool) {
	claim, err := jobstore.ClaimOf(ctx)
	if err != nil {
		return time.Time{}, false
	}
	tick, err := time.Parse(time.RFC3339Nano, claim.Headers[tickHeader])
	if err != nil {
		return time.Time{}, false
	}
	return inZone(tick, claim.Headers[zoneHeader]), true
}

// inZone leaves t with the offset that it has if this machine lacks the zone.
func inZone(t time.Time, zone string) time.Time {
	if loc, err := loadZone(zone); err == nil {
		return t.In(loc)
	}
	return t
}
