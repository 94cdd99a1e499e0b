package migrate

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/pressly/goose/v3/database"
)

const (
	// lockKey is "lastcall" in ASCII. Its holder may migrate.
	lockKey = 0x6c61737463616c6c

	// commitKey is held by a migration from its last look at the lock until it
	// has committed.
	commitKey = lockKey + 1

	pollEvery     = 50 * time.Millisecond
	confirmWithin = 10 * time.Second
	releaseWithin = 300 * time.Millisecond
)

var errLockLost = errors.New("stopped, because the migration lock was lost with its connection; start again")

// A lock is a transaction that holds lockKey; a session's lock would not work
// behind PgBouncer. Its statements have no parameters, since with them it would
// keep a snapshot, for which CREATE INDEX CONCURRENTLY waits.
type lock struct {
	tx    *sql.Tx
	alive context.Context // the transaction's
}

// withLock calls fn while no other process migrates. If the lock is lost, fn's
// context ends with errLockLost as its cause.
func withLock(ctx context.Context, db *sqlx.DB, log *slog.Logger, fn func(context.Context, *lock) error) error {
	// The lock outlives ctx, until the migration has stopped.
	alive, abandon := context.WithCancel(context.WithoutCancel(ctx))
	defer abandon()
	stopAbandoning := context.AfterFunc(ctx, abandon)
	held, err := acquire(alive, db, log)
	stopAbandoning()
	if err != nil {
		return err
	}

	ctx, stop := context.WithCancelCause(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() { stop(held.watch(ctx)) })
	defer func() {
		defer time.AfterFunc(releaseWithin, abandon).Stop() // the server may be frozen
		stop(nil)
		watcher.Wait()
		_ = held.tx.Rollback() // a broken connection frees the lock too
	}()
	return fn(ctx, held)
}

// acquire polls, because a statement that waited would deadlock with a CREATE
// INDEX CONCURRENTLY in the holder's migration.
func acquire(ctx context.Context, db *sqlx.DB, log *slog.Logger) (*lock, error) {
	for tries := 0; ; tries++ {
		held, err := tryLock(ctx, db)
		if held != nil || err != nil {
			return held, err
		}
		if tries == 20 {
			log.Info("waiting for another process's migrations")
		}
		time.Sleep(pollEvery)
	}
}

// tryLock returns nil if the lock is taken, or if a process that has lost it is
// still committing a migration.
func tryLock(ctx context.Context, db *sqlx.DB) (*lock, error) {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return nil, err
	}
	var got bool
	err = tx.QueryRowContext(ctx, fmt.Sprintf("SELECT pg_try_advisory_xact_lock(%d)", lockKey)).Scan(&got)
	if err == nil && got { // neither limit may end the transaction; the second is new in Postgres 17
		_, err = tx.ExecContext(ctx, `SELECT set_config(name, '0', true) FROM pg_settings
			WHERE name IN ('idle_in_transaction_session_timeout', 'transaction_timeout')`)
	}
	if err == nil && got {
		err = db.GetContext(ctx, &got, fmt.Sprintf("SELECT pg_try_advisory_xact_lock(%d)", commitKey))
	}
	if err == nil && got {
		return &lock{tx, ctx}, nil
	}
	return nil, errors.Join(err, tx.Rollback())
}

// watch returns when the lock is lost or ctx ends. Its traffic also keeps a
// pooler's or a firewall's idle timeout away.
func (l *lock) watch(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pollEvery):
		}
		if err := l.confirm(); err != nil {
			return err
		}
	}
}

// confirm returns nil if the transaction, and so the lock, still stands.
func (l *lock) confirm() error {
	ctx, cancel := context.WithTimeout(l.alive, confirmWithin)
	defer cancel()
	if _, err := l.tx.ExecContext(ctx, "SELECT"); err != nil {
		return errLockLost
	}
	return nil
}

// fence is the last step of a migration before it is recorded. If it returns
// nil, whoever has the lock next sees how the migration's transaction ended.
func (l *lock) fence(ctx context.Context, migration database.DBTxConn) error {
	if _, err := migration.ExecContext(ctx, fmt.Sprintf("SELECT pg_advisory_xact_lock(%d)", commitKey)); err != nil {
		return err
	}
	return l.confirm()
}
