package ticker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/lastcall/lastcall/services/internal/jobstore"
	"github.com/lastcall/lastcall/services/jobs"
)

// This file puts, reads and deletes the stored schedules. A transaction may be nil.

const (
	maxSpec     = 1000     // bytes, with the zone
	maxPayload  = 64 << 10 // a batch reads hundreds at once
	defaultPage = 50
	maxPage     = 1000
)

// A Schedule is a stored entry, and how it stands.
type Schedule struct {
	Entry
	Next    time.Time
	Problem string
}

// A refusal is one of package jobs' errors, in words that fit a schedule.
type refusal struct {
	error
	kind error
}

func (r refusal) Unwrap() error { return r.kind }

var errDeclared = errors.New("the program declares a schedule of this name")

// Put stores an entry in place of any of its name.
func (t *Ticker) Put(ctx context.Context, tx *sqlx.Tx, e Entry) error {
	if !jobstore.IsName(e.Name) {
		return refusal{errors.New("a schedule needs a Name: plain text of up to 255 bytes"), jobstore.ErrInvalid}
	}
	if len(e.Spec)+len(e.Zone) > maxSpec {
		return refusal{fmt.Errorf("schedule %s: its spec and zone may have %d bytes", e.Name, maxSpec), jobstore.ErrInvalid}
	}
	if t.findDeclared(e.Name) != nil {
		return refusal{e.explain(errDeclared), jobstore.ErrConflict}
	}
	next, job, err := t.check(e)
	_, zone := splitZone(e.Spec, e.Zone)
	switch {
	case err != nil:
	case zone == "Local":
		err = errors.New(`the zone "Local" may differ between workers; name one, such as Europe/Paris`)
	case !jobstore.Storable(e.Spec + e.Zone): // a zone in the spec leaves the other unread
		err = errors.New("its spec or zone " + jobstore.Unstorable)
	case len(job.Payload) > maxPayload:
		err = fmt.Errorf("its payload has %d bytes; the limit is %d", len(job.Payload), maxPayload)
	}
	if err != nil {
		return refusal{e.explain(err), jobstore.ErrInvalid}
	}

	clock, err := t.store.Clock(ctx, tx)
	if err != nil {
		return err
	}
	return t.store.PutSchedule(ctx, tx, jobstore.Schedule{
		Name: e.Name, Spec: e.Spec, Zone: e.Zone, Type: e.Type, CatchUp: e.CatchUp, NoOverlap: e.NoOverlap,
		Payload: job.Payload, Options: jobstore.EncodeOverrides(e.Options),
		Standing: jobstore.Standing{LastTick: clock.Now}, NextTick: next(clock.Now),
	})
}

// Get returns the stored schedule of this name.
func (t *Ticker) Get(ctx context.Context, tx *sqlx.Tx, name string) (Schedule, error) {
	row, err := t.row(ctx, tx, name)
	if err != nil {
		return Schedule{}, err
	}
	return show(row), nil
}

func (t *Ticker) row(ctx context.Context, tx *sqlx.Tx, name string) (jobstore.Schedule, error) {
	row, err := t.store.GetSchedule(ctx, tx, name)
	if errors.Is(err, jobstore.ErrNotFound) {
		err = refusal{fmt.Errorf("no such schedule: %.255q", name), err}
	}
	return row, err
}

// List returns a page of the stored schedules.
func (t *Ticker) List(ctx context.Context, prefix, after string, limit int) ([]Schedule, error) {
	if limit < 0 || limit > maxPage {
		return nil, refusal{fmt.Errorf("a page may have from 1 to %d schedules", maxPage), jobstore.ErrInvalid}
	}
	rows, err := t.listRows(ctx, prefix, after, cmp.Or(limit, defaultPage))
	var page []Schedule
	for _, row := range rows {
		page = append(page, show(row))
	}
	return page, err
}

func (t *Ticker) listRows(ctx context.Context, prefix, after string, limit int) ([]jobstore.Schedule, error) {
	if !jobstore.Storable(prefix) || !jobstore.Storable(after) {
		return nil, refusal{errors.New("the filter " + jobstore.Unstorable), jobstore.ErrInvalid}
	}
	return t.store.ListSchedules(ctx, prefix, after, limit)
}

// Delete removes the stored schedule of this name, if there is one.
func (t *Ticker) Delete(ctx context.Context, tx *sqlx.Tx, name string) error {
	deleted, err := t.store.DeleteSchedule(ctx, tx, name)
	if d := t.findDeclared(name); err == nil && !deleted && d != nil {
		return refusal{d.explain(errDeclared), jobstore.ErrConflict}
	}
	return err
}

func entryOf(row jobstore.Schedule) (Entry, error) {
	e := Entry{
		Name: row.Name, Spec: row.Spec, Zone: row.Zone, Type: row.Type, Payload: row.Payload,
		CatchUp: row.CatchUp, NoOverlap: row.NoOverlap,
	}
	var overrides jobstore.Overrides
	if err := json.Unmarshal(row.Options, &overrides); err != nil {
		return e, fmt.Errorf("its options: %w", err)
	}
	e.Options = []jobs.Option{overrides.Apply}
	return e, nil
}

func show(row jobstore.Schedule) Schedule {
	e, err := entryOf(row)
	if err != nil {
		row.Problem = err.Error()
	}
	_, zone := splitZone(e.Spec, e.Zone)
	return Schedule{Entry: e, Next: inZone(row.NextTick, zone), Problem: row.Problem}
}

// open makes a stored schedule ready to fire, or says why this build cannot.
func (t *Ticker) open(row jobstore.Schedule) (Entry, timetable, *jobstore.Submission, error) {
	e, optionsErr := entryOf(row)
	next, specErr := parse(e.Spec, e.Zone)
	job, jobErr := jobstore.PrepareTemplate(t.store, e.Type, row.Payload, e.options())
	if t.findDeclared(e.Name) != nil {
		return e, nil, nil, errDeclared
	}
	return e, next, job, cmp.Or(optionsErr, specErr, jobErr)
}
