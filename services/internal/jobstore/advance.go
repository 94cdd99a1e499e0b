package jobstore

import (
	"context"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/lastcall/lastcall/infra/postgres"
)

// This file moves time on, for package apptest. Its statements read whole tables.

var (
	advanceNextSQL  = statement("advance_next")
	advanceClockSQL = statement("advance_clock")
	advanceSQL      = statement("advance")
)

// NextDue returns how long it is until a job may start, up to most. It is zero if one
// has come due since the workers were seen idle.
func (s *Store) NextDue(ctx context.Context, idleAt time.Time, most time.Duration) (time.Duration, error) {
	var microseconds int64
	err := s.pool.Own.GetContext(ctx, &microseconds, advanceNextSQL, idleAt, most.Microseconds())
	return time.Duration(microseconds) * time.Microsecond, err
}

// Advance brings all that jobs wait for nearer by step, and sets the schedules' clock forward by as much.
// It calls beforeCommit when no new job is moved any more, and no moved one can start yet.
func (s *Store) Advance(ctx context.Context, step time.Duration, beforeCommit func() error) error {
	return postgres.InTx(ctx, s.pool.Own, func(tx *sqlx.Tx) error {
		if _, err := tx.ExecContext(ctx, advanceClockSQL, step.Microseconds()); err != nil {
			return err
		}
		if _, err := tx.ExecContext(ctx, advanceSQL); err != nil {
			return err
		}
		return beforeCommit()
	})
}
