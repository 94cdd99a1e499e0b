package jobs

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/lastcall/lastcall/services/internal/executor"
	"github.com/lastcall/lastcall/services/internal/jobstore"
	"github.com/lastcall/lastcall/services/internal/strictjson"
)

// What a handler can do about its own job.

var (
	// ErrLost means that the job was cancelled, or may go to another worker.
	// The handler should roll back and return.
	ErrLost = jobstore.ErrLost

	// ErrNotJob means that the handler is running a plain task.
	ErrNotJob = jobstore.ErrNotJob
)

// Current returns the ID of the job that a handler is running, and which
// attempt this is, from 1. For a plain task the ID is empty. worker.Current
// tells more, and of tasks too.
func Current(ctx context.Context) (id string, attempt int) {
	run, _ := executor.InfoOf(ctx)
	if !run.IsJob {
		return "", run.Attempt
	}
	return run.ID, run.Attempt
}

// Draining returns a channel that closes when the worker that runs this handler
// begins to drain. The handler's context stays live until the timeout.
func Draining(ctx context.Context) <-chan struct{} { return executor.Draining(ctx) }

// GiveUp is what a handler returns to fail its job or task with err, and no retry.
// Like [Snooze] and [RetryAfter] it may be wrapped, and is never nil.
func GiveUp(err error) error { return executor.GiveUp(err) }

// RetryAfter is what a handler returns to fail this attempt with err, and have the
// next one wait for d in place of the backoff. After the last there is no next.
func RetryAfter(err error, d time.Duration) error { return executor.RetryAfter(err, d) }

// Snooze is what a handler returns to have its job or task run again after d, with
// no attempt spent. It waits 100 ms at least, and a second if d is zero or less.
func Snooze(d time.Duration) error { return executor.Snooze(d) }

// Complete marks the job completed within the handler's transaction. Of all the
// runs of a job only one can commit this, so what else the transaction does
// happens exactly once. A nil result leaves what [SetResult] was given.
//
// Like [Checkpoint] it locks the job's row, so call it last. Postgres ends the
// transaction if it then stays idle for 20 s, as a dead worker's would.
func Complete(ctx context.Context, tx *sqlx.Tx, result any) error {
	claim, err := jobstore.ClaimOf(ctx)
	if err != nil {
		return err
	}
	return claim.Complete(ctx, tx, result)
}

// Checkpoint saves how far the job has come, for [Resume]. Pass a transaction
// as db to commit the progress together with its effects.
func Checkpoint(ctx context.Context, db sqlx.ExecerContext, state any) error {
	claim, err := jobstore.ClaimOf(ctx)
	if err != nil {
		return err
	}
	return claim.Checkpoint(ctx, db, state)
}

// Resume reads the checkpoint of an earlier run into state. If there is none
// it leaves state as it is.
func Resume(ctx context.Context, state any) error {
	claim, err := jobstore.ClaimOf(ctx)
	if err != nil || claim.Resume == nil {
		return err
	}
	if err := strictjson.Decode(claim.Resume, state, false); err != nil {
		return fmt.Errorf("the checkpoint: %w", err)
	}
	return nil
}

// Yield is what a handler returns to stop here, and have the job resumed from
// state by the next free worker, with no attempt spent. Outside a drain, one that
// yields at once rests for up to a second. A task starts over, so its state must be nil.
//
// A job that has called Yield is handed back, whatever its handler then returns.
func Yield(ctx context.Context, state any) error {
	claim, err := jobstore.ClaimOf(ctx)
	if err != nil && state == nil {
		return executor.ErrYield
	}
	if err != nil {
		return err
	}
	if err := claim.KeepCheckpoint(state); err != nil {
		return err
	}
	return claim.LeaveFrom(ctx, executor.ErrYield)
}

var errResultInStep = errors.New("SetResult was called in a step, which a later run would skip; " +
	"return the value from the step, and call SetResult after it")

// SetResult has result stored with the job when the handler returns. It cannot be called in a step.
func SetResult(ctx context.Context, result any) error {
	claim, err := jobstore.ClaimOf(ctx)
	if err != nil {
		return err
	}
	if jobstore.IsInStep(ctx) {
		return GiveUp(errResultInStep)
	}
	return claim.KeepResult(result)
}
