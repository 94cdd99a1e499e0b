package jobstore

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/lastcall/lastcall/infra/wait"
)

// SubmitMany commits all of a bulk or none. What may take long uses a connection of
// the application's, and leaves the worker's alone.
func (s *Store) SubmitMany(ctx context.Context, b *Bulk) error {
	if err := b.prepareMore(); err != nil || b.total == 0 {
		return err
	}
	if b.isOneStatement() && s.lookups.TryAcquire(1) { // one round trip in place of four
		defer s.lookups.Release(1)
		return b.store(ctx, s.pool.Own)
	}
	return s.commit(ctx, b, func(*sqlx.Tx) error { return nil })
}

// commit stores the bulk in a transaction, which ends with finish.
func (s *Store) commit(ctx context.Context, b *Bulk, finish func(*sqlx.Tx) error) error {
	// A transaction has one context from its begin to its commit. This one ends if either stalls.
	txCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	stall := time.AfterFunc(statementTimeout, cancel)
	defer stall.Stop()
	tx, err := s.pool.DB.BeginTxx(txCtx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil {
		return whyEnded(ctx, txCtx, err)
	}
	defer tx.Rollback() //nolint:errcheck // after an error; nothing after a commit
	stall.Stop()
	if err := b.store(ctx, tx); err != nil {
		return whyEnded(ctx, txCtx, err)
	}
	stall.Reset(statementTimeout)
	if err := finish(tx); err != nil {
		return whyEnded(ctx, txCtx, err)
	}
	if err := tx.Commit(); err != nil && !s.appears(ctx, b.created) {
		return whyEnded(ctx, txCtx, fmt.Errorf("the commit was not confirmed: %w", err))
	}
	return nil
}

// whyEnded puts the cause in place of the many errors of a transaction whose context has ended.
func whyEnded(caller, tx context.Context, err error) error {
	switch {
	case caller.Err() != nil:
		return caller.Err()
	case tx.Err() != nil:
		return fmt.Errorf("no answer from Postgres in %s: %w", statementTimeout, context.DeadlineExceeded)
	}
	return err
}

// appears reports whether a job turns up, whose commit got no answer.
func (s *Store) appears(ctx context.Context, id string) bool {
	if id == "" {
		return false
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), queryTimeout)
	defer cancel()
	for {
		if _, err := s.Get(ctx, id); err == nil {
			return true
		}
		if !wait.For(ctx, 100*time.Millisecond) {
			return false
		}
	}
}

// SubmitManyTx is SubmitMany in the caller's transaction. After an error, a commit
// of that stores none of the jobs.
func (s *Store) SubmitManyTx(ctx context.Context, tx *sqlx.Tx, b *Bulk) error {
	if err := b.prepareMore(); err != nil {
		return err
	}
	if b.isOneStatement() {
		return b.store(ctx, tx)
	}
	return inSavepoint(ctx, tx, func() error { return b.store(ctx, tx) })
}

// inSavepoint undoes what fn has done if it fails, so that the transaction can go on.
func inSavepoint(ctx context.Context, tx *sqlx.Tx, fn func() error) error {
	if _, err := tx.ExecContext(ctx, "SAVEPOINT lastcall_submit"); err != nil {
		return err
	}
	end := "RELEASE lastcall_submit"
	err := fn()
	if err != nil {
		end = "ROLLBACK TO lastcall_submit;" + end
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), statementTimeout)
	defer cancel()
	if _, endErr := tx.ExecContext(ctx, end); err == nil {
		return endErr
	}
	return err
}
