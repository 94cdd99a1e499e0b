package jobs

import (
	"context"
	"fmt"
	"reflect"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/lastcall/lastcall/services/internal/jobstore"
	"github.com/lastcall/lastcall/services/internal/strictjson"
)

// Step calls fn and stores its result as JSON, unless an earlier run of the job has done
// so under this name. Either way it returns the result as it reads back. If fn fails,
// nothing is stored. If the worker dies before the result is stored, fn runs again.
//
// Return Step's error from the handler. In a drain, a step that has yet to run does not
// begin, and the job is handed back with no attempt spent, whatever the handler returns.
//
// A name has up to 255 bytes, and stands for one step or sleep of the job. Steps may
// nest, and may be called from several goroutines. In a plain task the error is [ErrNotJob].
func Step[T any](ctx context.Context, name string, fn func(context.Context) (T, error)) (T, error) {
	return step(ctx, name, false, func(ctx context.Context, _ *sqlx.Tx) (T, error) { return fn(ctx) })
}

// StepTx is [Step] in a transaction of the app's DB, which also stores the result. So what
// fn does through tx happens exactly once. A run that has lost its job cannot commit, and
// gets [ErrLost]. fn must neither commit tx nor roll it back.
func StepTx[T any](ctx context.Context, name string, fn func(context.Context, *sqlx.Tx) (T, error)) (T, error) {
	return step(ctx, name, true, fn)
}

func step[T any](ctx context.Context, name string, inTx bool, fn func(context.Context, *sqlx.Tx) (T, error)) (T, error) {
	var result, zero T
	claim, err := jobstore.ClaimOf(ctx)
	if err != nil {
		return zero, err
	}
	err = claim.Step(ctx, jobstore.Step{
		Name: name,
		InTx: inTx,
		Run: func(ctx context.Context, tx *sqlx.Tx) (any, error) {
			value, err := fn(ctx, tx)
			return &value, err // by pointer, or a []byte would be taken for JSON
		},
		Decode: func(data []byte) (err error) {
			result, err = strictjson.DecodeStored[T](data)
			if err != nil {
				return fmt.Errorf("does not fit %v: %w", reflect.TypeFor[T](), err)
			}
			return nil
		},
	})
	if err != nil {
		return zero, err
	}
	return result, nil
}

// Sleep returns nil once d has passed since the job first came to this name. Until then
// it returns an error for the handler to return. The run ends, with no attempt spent and
// whatever the handler returns, and the job holds no slot, goroutine or timeout.
//
// The job wakes in a new run, which begins at the top of the handler. So put what comes
// before a sleep in a [Step]. In a plain task the error is [ErrNotJob].
func Sleep(ctx context.Context, name string, d time.Duration) error {
	claim, err := jobstore.ClaimOf(ctx)
	if err != nil {
		return err
	}
	return claim.Sleep(ctx, name, d)
}
