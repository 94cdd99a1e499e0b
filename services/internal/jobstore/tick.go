package jobstore

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/lastcall/lastcall/infra/postgres"
)

var (
	tickBeginSQL        = statement("tick_begin")
	tickLockDeclaredSQL = statement("tick_lock_declared")
	tickSaveDeclaredSQL = statement("tick_save_declared")
	tickLockDueSQL      = scheduleStatement("tick_lock_due")
	tickSaveSQL         = statement("tick_save")
	tickUnfinishedSQL   = statement("tick_unfinished")
)

// A TickTx is a transaction that locks schedules, submits the jobs of their ticks, and
// notes how far they have come. So each tick fires once.
type TickTx struct {
	Clock // at its start
	tx    *sqlx.Tx
}

// InTickTx commits if fn returns nil. Postgres ends the transaction if it is idle for mayIdle.
func (s *Store) InTickTx(ctx context.Context, mayIdle time.Duration, fn func(TickTx) error) error {
	return postgres.InTx(ctx, s.pool.Own, func(tx *sqlx.Tx) error {
		if _, err := tx.ExecContext(ctx, tickBeginSQL, strconv.FormatInt(mayIdle.Milliseconds(), 10)); err != nil {
			return err
		}
		clock, err := s.Clock(ctx, tx)
		if err != nil {
			return err
		}
		return fn(TickTx{clock, tx})
	})
}

// LockDeclared waits for the row of a declared schedule. If it is new or its spec has changed, it counts from now.
func (t TickTx) LockDeclared(ctx context.Context, name, spec string, now time.Time) (standing Standing, err error) {
	err = t.tx.GetContext(ctx, &standing, tickLockDeclaredSQL, name, spec, now)
	return standing, err
}

// SaveDeclared notes how far a declared schedule has come.
func (t TickTx) SaveDeclared(ctx context.Context, name string, standing Standing) error {
	_, err := t.tx.ExecContext(ctx, tickSaveDeclaredSQL, name, standing.LastTick, standing.LastJob)
	return err
}

// LockDue returns stored schedules of a type that are due, but none that another transaction has.
func (t TickTx) LockDue(ctx context.Context, jobType string, limit int) (rows []Schedule, err error) {
	err = t.tx.SelectContext(ctx, &rows, tickLockDueSQL, jobType, t.Now, limit)
	return rows, err
}

// Save notes how far stored schedules have come, when they are due next, and their problems.
func (t TickTx) Save(ctx context.Context, rows []Schedule) error {
	stamp := func(t time.Time) string { return string(pq.FormatTimestamp(t.UTC())) }
	var names, lastTicks, lastJobs, nextTicks, dueAts, problems pq.StringArray
	for _, row := range rows {
		names = append(names, row.Name)
		lastTicks = append(lastTicks, stamp(row.LastTick))
		lastJobs = append(lastJobs, row.LastJob)
		nextTicks = append(nextTicks, stamp(row.NextTick))
		dueAts = append(dueAts, stamp(row.DueAt))
		problems = append(problems, row.Problem)
	}
	_, err := t.tx.ExecContext(ctx, tickSaveSQL, names, lastTicks, lastJobs, nextTicks, dueAts, problems)
	return err
}

// Unfinished returns those of the jobs that wait or may still run.
func (t TickTx) Unfinished(ctx context.Context, ids []string) (unfinished []string, err error) {
	if len(ids) > 0 {
		err = t.tx.SelectContext(ctx, &unfinished, tickUnfinishedSQL, pq.StringArray(ids))
	}
	return unfinished, err
}

// Submit stores jobs. Each submission then has the job that stands for it.
func (t TickTx) Submit(ctx context.Context, subs []*Submission) error {
	b := NewBulk(len(subs), func(i int) (*Submission, error) { return subs[i], nil })
	if err := b.prepareMore(); err != nil {
		return err
	}
	return b.store(ctx, t.tx)
}

// TrySubmit is Submit, except that it does not wait for a transaction that holds a unique key,
// and that after an error this one can go on.
func (t TickTx) TrySubmit(ctx context.Context, subs []*Submission) error {
	return inSavepoint(ctx, t.tx, func() error {
		if !slices.ContainsFunc(subs, (*Submission).mayConflict) {
			return t.Submit(ctx, subs)
		}
		if _, err := t.tx.ExecContext(ctx, "SET LOCAL lock_timeout = '2ms'"); err != nil {
			return err
		}
		if err := t.Submit(ctx, subs); err != nil {
			return err // the rollback undoes the setting
		}
		_, err := t.tx.ExecContext(ctx, "SET LOCAL lock_timeout = 0")
		return err
	})
}
