package ticker

import (
	"context"
	"errors"
	"time"

	"github.com/lastcall/lastcall/services/internal/jobstore"
)

// RunNow submits a schedule's job for the present moment, and returns its ID. The ticks stay
// as they are. seen is the last job that the caller knows of, if any. Unless that is still
// the last, nothing is submitted, so a call that is repeated applies once.
//
// With [jobstore.ErrConflict] it returns the job that is in the way.
func (t *Ticker) RunNow(ctx context.Context, name, seen string) (id string, err error) {
	err = t.store.InTickTx(ctx, declaredMayIdle, func(tx jobstore.TickTx) error {
		f, err := t.lockToRun(ctx, tx, name)
		if err != nil {
			return err
		}
		id = f.before.LastJob
		if id != seen {
			return refusal{errors.New("it has run since you looked"), jobstore.ErrConflict}
		}
		f.ticks = []time.Time{tx.Now.Truncate(time.Second)}
		if err := skipOverlaps(ctx, tx, []*firing{f}); err != nil {
			return err
		}
		if f.skipped {
			return refusal{errors.New("its last job has not ended, and it allows no overlap"), jobstore.ErrConflict}
		}
		if err := submit(ctx, []*firing{f}, tx.Submit); err != nil {
			return err
		}
		id = f.lastJob
		if t.findDeclared(name) != nil {
			return tx.SaveDeclared(ctx, name, jobstore.Standing{LastTick: f.before.LastTick, LastJob: id})
		}
		return tx.NoteJob(ctx, name, id)
	})
	return id, err
}

func (t *Ticker) lockToRun(ctx context.Context, tx jobstore.TickTx, name string) (*firing, error) {
	if d := t.findDeclared(name); d != nil {
		job, err := t.prepare(d.Entry)
		if err != nil {
			return nil, err
		}
		before, err := tx.LockDeclaredAsItIs(ctx, name, d.storedSpec())
		return &firing{Entry: d.Entry, before: before, job: job}, err
	}
	row, err := tx.LockStored(ctx, name)
	if errors.Is(err, jobstore.ErrNotFound) {
		return nil, refusal{errors.New("there is no such schedule"), err}
	} else if err != nil {
		return nil, err
	}
	entry, _, job, err := t.open(row)
	if err != nil {
		return nil, refusal{err, jobstore.ErrInvalid}
	}
	return &firing{Entry: entry, before: row.Standing, job: job}, nil
}
