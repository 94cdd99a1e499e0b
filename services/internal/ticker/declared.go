package ticker

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/lastcall/lastcall/infra/wait"
	"github.com/lastcall/lastcall/services/internal/jobstore"
)

const (
	declaredTimeout = 3 * time.Second
	declaredMayIdle = time.Second // the other replicas wait for its lock

	// maxLead keeps a replica whose clock is far ahead from using up the others' ticks.
	maxLead = 30 * time.Second
)

type declared struct {
	Entry
	next  timetable
	dueAt atomic.Pointer[time.Time] // the tick after those that are known to have fired; nil at first
}

// storedSpec is the form in which its row has it.
func (d *declared) storedSpec() string { return d.Spec + " " + d.Zone }

// Declare sets the program's own schedules, and reports every mistake in them.
func (t *Ticker) Declare(entries []Entry) error {
	var mistakes []error
	t.declared = nil
	for _, e := range entries {
		e.Name = cmp.Or(e.Name, e.Type)
		next, _, err := t.check(e)
		if t.findDeclared(e.Name) != nil {
			err = errors.New("another has the same name; give each a Name")
		}
		if err != nil {
			mistakes = append(mistakes, e.explain(err))
		}
		t.declared = append(t.declared, &declared{Entry: e, next: next})
	}
	return errors.Join(mistakes...)
}

func (t *Ticker) findDeclared(name string) *declared {
	i := slices.IndexFunc(t.declared, func(d *declared) bool { return d.Name == name })
	if i < 0 {
		return nil
	}
	return t.declared[i]
}

func (t *Ticker) followDeclared(ctx context.Context, d *declared) {
	for {
		now := time.Now().Round(0)   // the wall clock alone
		wake := now.Add(time.Minute) // at the latest, in case the clock is set
		ahead, err := t.fireDeclared(ctx, d, now)
		if ctx.Err() == nil && !t.outage.Note(err) {
			wake = now.Add(pollEvery)
		}
		if next := d.next(now.Add(ahead)); !next.IsZero() && next.Add(-ahead).Before(wake) {
			wake = next.Add(-ahead)
		}
		if !wait.For(ctx, time.Until(wake)) {
			return
		}
	}
}

// fireDeclared submits the ticks up to now, unless some replica has. It returns how far a test
// has moved the clock on.
func (t *Ticker) fireDeclared(ctx context.Context, d *declared, now time.Time) (ahead time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, declaredTimeout)
	defer cancel()
	f := &firing{Entry: d.Entry}
	err = t.store.InTickTx(ctx, declaredMayIdle, func(tx jobstore.TickTx) (err error) {
		ahead = tx.Ahead
		now = earlier(now.Add(ahead), tx.Now.Add(maxLead))
		f.before, err = tx.LockDeclared(ctx, d.Name, d.storedSpec(), now)
		if err != nil {
			return err
		}
		f.findTicks(d.next, now)
		if len(f.ticks) == 0 {
			return nil
		}
		f.job, err = t.prepare(d.Entry)
		if err != nil {
			return err
		}
		if err := skipOverlaps(ctx, tx, []*firing{f}); err != nil {
			return err
		}
		if err := submit(ctx, []*firing{f}, tx.Submit); err != nil {
			return err
		}
		return tx.SaveDeclared(ctx, d.Name, f.after())
	})
	if err != nil {
		return ahead, d.explain(err)
	}
	d.dueAt.Store(new(d.next(now)))
	t.report(ctx, []*firing{f})
	return ahead, nil
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
