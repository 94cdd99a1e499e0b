package jobstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"github.com/hibiken/asynq"
	"github.com/jmoiron/sqlx"

	"github.com/lastcall/lastcall/infra/postgres"
	"github.com/lastcall/lastcall/services/internal/executor"
)

// hookSuffix makes of a type the type of the jobs that run its hook. The trigger
// lastcall_follow_setback submits those.
const hookSuffix = ":on-failure"

var lockFailedSQL = statement("lock_failed")

// A Hook deals with a job's final failure, in a transaction.
type Hook func(ctx context.Context, tx *sqlx.Tx, failed Job) error

type hookPayload struct {
	Job string `json:"job"`
}

// OnFailure registers the hook of a type. A worker makes it known with its beats.
func (s *Store) OnFailure(jobType string, hook Hook) {
	if slices.Contains(s.hooked, jobType) {
		panic(fmt.Sprintf("job type %q: it already has a hook for failures", jobType))
	}
	handler := executor.Typed(jobType+hookSuffix, func(ctx context.Context, payload hookPayload) error {
		return s.runHook(ctx, payload.Job, hook)
	})
	handler.Check = func([]byte) error { return errors.New("only the failure of a job submits its hook") }
	s.handlers.Add(handler)
	s.hooked = append(s.hooked, jobType)
}

// runHook commits the hook's effects together with the completion of its own job. The
// failed job is locked meanwhile, so a retry comes either before the hook or after it.
func (s *Store) runHook(ctx context.Context, failedID string, hook Hook) error {
	claim, err := ClaimOf(ctx)
	if err != nil {
		return fmt.Errorf("%w: %w", err, asynq.SkipRetry)
	}
	return postgres.InTx(ctx, s.pool.DB, func(tx *sqlx.Tx) error {
		var failed Job
		err := tx.GetContext(ctx, &failed, lockFailedSQL, failedID, claim.ID)
		if errors.Is(err, sql.ErrNoRows) {
			return claim.Complete(ctx, tx, "skipped: the job has been retried or deleted")
		}
		if err != nil {
			return err
		}
		if err := hook(ctx, tx, failed); err != nil {
			return err
		}
		return claim.Complete(ctx, tx, nil)
	})
}

// unhooked lists the types that have a handler and no hook.
func (s *Store) unhooked() []string {
	types := slices.Collect(s.handlers.Types())
	return slices.DeleteFunc(types, func(jobType string) bool { return slices.Contains(s.hooked, jobType) })
}
