package ticker

import (
	"context"
	"errors"
	"time"

	"github.com/lastcall/lastcall/infra/postgres"
	"github.com/lastcall/lastcall/infra/wait"
	"github.com/lastcall/lastcall/services/internal/jobstore"
)

// This file fires the stored schedules.

const (
	pollEvery = 500 * time.Millisecond

	// A batch has schedules of one type. It ends at this many of them, or of their jobs.
	batchSize    = 500
	batchTimeout = time.Minute
	batchMayIdle = 10 * time.Second

	// One that cannot fire is tried again after as long as it is late, within these bounds.
	soonestRetry = time.Second
	latestRetry  = 10 * time.Minute
)

func (t *Ticker) followStored(ctx context.Context) {
	for {
		rest, err := t.fireStored(ctx)
		if ctx.Err() != nil {
			return
		}
		t.outage.Note(err)
		if !wait.For(ctx, rest) {
			return
		}
	}
}

// fireStored fires one batch of each type that has any due, and returns how long to rest.
// Those that another transaction has are left to it, or to the next poll.
func (t *Ticker) fireStored(ctx context.Context) (rest time.Duration, err error) {
	fronts, err := t.store.ScheduleFronts(ctx)
	rest = pollEvery
	var unknown []string
	for _, front := range fronts {
		switch {
		case front.DueAt.After(front.Now):
			rest = min(rest, front.DueAt.Sub(front.Now))
		case !t.store.Knows(front.Type):
			unknown = append(unknown, front.Type)
		default:
			fired, batchErr := t.fireBatch(ctx, front.Type)
			err = errors.Join(err, batchErr)
			if fired {
				rest = 0
			}
		}
	}
	if len(unknown) > 0 {
		t.unknown.Do(func() {
			t.log.Warn("unknown task type; its schedules wait for a worker that knows it",
				"types", unknown[:min(len(unknown), named)])
		})
	}
	return rest, err
}

// fireBatch reports whether it found any schedule to deal with.
func (t *Ticker) fireBatch(ctx context.Context, jobType string) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, batchTimeout)
	defer cancel()
	var firings []*firing
	err := t.store.InTickTx(ctx, batchMayIdle, func(tx jobstore.TickTx) error {
		rows, err := tx.LockDue(ctx, jobType, batchSize)
		if err != nil || len(rows) == 0 {
			return err
		}
		var nextTicks []time.Time
		for jobs := 0; len(firings) < len(rows) && jobs < batchSize; {
			f, nextTick := t.plan(rows[len(firings)], tx.Now)
			firings = append(firings, f)
			nextTicks = append(nextTicks, nextTick)
			jobs += len(f.ticks)
		}
		if err := skipOverlaps(ctx, tx, firings); err != nil {
			return err
		}
		if err := submitApart(ctx, tx, firings); err != nil {
			return err
		}
		for i, f := range firings {
			rows[i] = moveOn(rows[i], f, nextTicks[i], tx.Now)
		}
		return tx.Save(ctx, rows[:len(firings)])
	})
	if err != nil {
		return false, err
	}
	t.report(ctx, firings)
	return len(firings) > 0, nil
}

// plan returns what a due schedule is to submit, and its tick after that.
func (t *Ticker) plan(row jobstore.Schedule, now time.Time) (*firing, time.Time) {
	f := &firing{before: row.Standing}
	var next timetable
	f.Entry, next, f.job, f.err = t.open(row)
	if f.err != nil {
		return f, time.Time{}
	}
	f.findTicks(next, now)
	return f, next(now)
}

// submitApart submits the jobs together. If one is refused, it halves the batch until it has found which.
func submitApart(ctx context.Context, tx jobstore.TickTx, firings []*firing) error {
	err := submit(ctx, firings, tx.TrySubmit)
	isAboutAJob := errors.Is(err, jobstore.ErrInvalid) || errors.Is(err, jobstore.ErrConflict) || postgres.IsLocked(err)
	switch {
	case !isAboutAJob:
		return err
	case len(firings) == 1:
		firings[0].err = err
		return nil
	}
	half := len(firings) / 2
	if err := submitApart(ctx, tx, firings[:half]); err != nil {
		return err
	}
	return submitApart(ctx, tx, firings[half:])
}

// moveOn returns a schedule's row after a firing. One that could not fire keeps its ticks.
func moveOn(row jobstore.Schedule, f *firing, nextTick, now time.Time) jobstore.Schedule {
	row.Standing = f.after()
	row.Problem = ""
	switch {
	case f.err == nil:
		row.NextTick = nextTick
		row.DueAt = nextTick
	case f.isBroken():
		row.Problem = f.err.Error()
		row.DueAt = now.Add(min(max(now.Sub(row.NextTick), soonestRetry), latestRetry))
	default:
		row.DueAt = now.Add(soonestRetry)
	}
	return row
}
