package jobs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/jmoiron/sqlx"

	"github.com/lastcall/lastcall/services/internal/strictjson"
	"github.com/lastcall/lastcall/services/worker"
)

// What a handler can do about its own job.

var (
	// ErrLost means that the job was cancelled, or has gone to another worker.
	// The handler should roll back and return.
	ErrLost = errors.New("the job is no longer this run's")

	// ErrNotJob means that the handler is running a plain task.
	ErrNotJob = errors.New("a plain task has no row in Postgres; submit it as a job")
)

type runKey struct{}

// Current returns the ID of the job that a handler is running, and which
// attempt this is, from 1. For a plain task the ID is empty.
func Current(ctx context.Context) (id string, attempt int) {
	if r, ok := ctx.Value(runKey{}).(*run); ok {
		return r.ID, r.job.attempts
	}
	return "", 0
}

// Complete marks the job completed within the handler's transaction. Of all the
// runs of a job only one can commit this, so what else the transaction does
// happens exactly once. A nil result leaves what [SetResult] was given.
//
// Like [Checkpoint] it locks the job's row, so call it last. Postgres ends the
// transaction if it then stays idle for 20 s, as a dead worker's would.
func Complete(ctx context.Context, tx *sqlx.Tx, result any) error {
	if r, ok := ctx.Value(runKey{}).(*run); ok && result == nil {
		result = r.result.Load()
	}
	return update(ctx, tx, result,
		"status = 'completed', finished_at = clock_timestamp(), checkpoint = NULL, result = nullif($4, 'null')::json")
}

// Checkpoint saves how far the job has come, for [Resume]. Pass a transaction
// as db to commit the progress together with its effects.
func Checkpoint(ctx context.Context, db sqlx.ExecerContext, state any) error {
	return update(ctx, db, state, "checkpoint = $4::text::json, crashes = CASE WHEN checkpoint::text = $4 THEN crashes ELSE 0 END")
}

func update(ctx context.Context, db sqlx.ExecerContext, value any, set string) error {
	r, data, err := prepareValue(ctx, value)
	if err != nil {
		return err
	}
	result, err := db.ExecContext(ctx, "UPDATE lastcall_jobs SET "+set+
		" WHERE id = $1 AND delivery = $2 AND worker = $3 AND status || '' = 'running'"+
		" RETURNING set_config('idle_in_transaction_session_timeout', '20s', true)", r.ID, r.Number, r.worker, string(data))
	if err != nil {
		return err
	}
	if n, _ := result.RowsAffected(); n == 0 {
		return ErrLost
	}
	return nil
}

// Resume reads the checkpoint of an earlier run into state. If there is none
// it leaves state as it is.
func Resume(ctx context.Context, state any) error {
	r, ok := ctx.Value(runKey{}).(*run)
	if !ok {
		return ErrNotJob
	} else if r.job.checkpoint == nil {
		return nil
	}
	if err := strictjson.Decode(r.job.checkpoint, state, false); err != nil {
		return fmt.Errorf("the checkpoint: %w", err)
	}
	return nil
}

// Yield is what a handler returns to stop here, and have the job resumed from
// state by the next free worker, with no attempt spent.
func Yield(ctx context.Context, state any) error {
	r, data, err := prepareValue(ctx, state)
	if err != nil {
		return err
	}
	r.checkpoint.Store(&data)
	return worker.ErrYield
}

// SetResult has result stored with the job when the handler returns.
func SetResult(ctx context.Context, result any) error {
	r, data, err := prepareValue(ctx, result)
	if err == nil {
		r.result.Store(&data)
	}
	return err
}

func prepareValue(ctx context.Context, value any) (*run, json.RawMessage, error) {
	r, ok := ctx.Value(runKey{}).(*run)
	if !ok {
		return nil, nil, ErrNotJob
	}
	data, err := encode(value)
	if err != nil {
		return nil, nil, fmt.Errorf("the result or checkpoint %w", err)
	}
	return r, data, nil
}
