package ticker

import (
	"context"
	"time"

	"github.com/lastcall/lastcall/services/internal/jobstore"
)

// This file is what package apptest needs, to have ticks come when a test says so.

// FireDue fires what is due now, and does not wait for the loops to wake.
func (t *Ticker) FireDue(ctx context.Context, now time.Time) error {
	for _, d := range t.declared {
		if dueAt := d.dueAt.Load(); dueAt != nil && dueAt.After(now) {
			continue
		}
		if _, err := t.fireDeclared(ctx, d, time.Now().Round(0)); err != nil {
			return err
		}
	}
	_, err := t.fireStored(ctx)
	return err
}

// NextDue returns when this build next has a schedule to fire, or latest if that is sooner.
// FireDue must have been called.
func (t *Ticker) NextDue(ctx context.Context, latest time.Time) (time.Time, error) {
	next := latest
	for _, d := range t.declared {
		next = earlier(next, *d.dueAt.Load())
	}
	fronts, err := t.store.ScheduleFronts(ctx)
	for _, front := range fronts {
		if t.store.Knows(front.Type) {
			next = earlier(next, front.DueAt)
		}
	}
	return next, err
}

// Fire submits the job that a schedule would for its next tick. It leaves the schedule as it is.
func (t *Ticker) Fire(ctx context.Context, name string, now time.Time) (jobstore.Job, error) {
	e, next, job, err := t.find(ctx, name)
	if err != nil {
		return jobstore.Job{}, err
	}
	return t.store.Submit(ctx, e.jobFor(next(now), job))
}

func (t *Ticker) find(ctx context.Context, name string) (Entry, timetable, *jobstore.Submission, error) {
	if d := t.findDeclared(name); d != nil {
		job, err := t.prepare(d.Entry)
		return d.Entry, d.next, job, err
	}
	row, err := t.row(ctx, nil, name)
	if err != nil {
		return Entry{}, nil, nil, err
	}
	return t.open(row)
}
