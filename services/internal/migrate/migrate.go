// Package migrate applies lastcall's SQL migrations and the application's,
// with goose. Each set has a version table of its own.
package migrate

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"
	"github.com/pressly/goose/v3"
)

//go:embed schema
var schema embed.FS

// lockKey is "lastcall" in ASCII.
const lockKey = 0x6c61737463616c6c

// A Migrator knows the migrations of one program.
type Migrator struct {
	db   *sqlx.DB
	log  *slog.Logger
	sets []set
}

type set struct {
	table string
	*goose.Provider
}

// New reads the application's migrations from files, which may be nil.
func New(db *sqlx.DB, files fs.FS, log *slog.Logger) (*Migrator, error) {
	m := &Migrator{db: db, log: log}
	if err := m.add("lastcall_migrations", schema, goose.WithDisableGlobalRegistry(true)); err != nil || files == nil {
		return m, err
	}
	return m, m.add("goose_db_version", files)
}

func (m *Migrator) add(table string, files fs.FS, options ...goose.ProviderOption) error {
	// An embed.FS begins with the folder that was embedded.
	for entries, _ := fs.ReadDir(files, "."); len(entries) == 1 && entries[0].IsDir(); entries, _ = fs.ReadDir(files, ".") {
		files, _ = fs.Sub(files, entries[0].Name())
	}
	// Branches merge in any order, so a lower number may come later.
	options = append(options, goose.WithTableName(table), goose.WithAllowOutofOrder(true))
	provider, err := goose.NewProvider(goose.DialectPostgres, m.db.DB, withoutBOM{files}, options...)
	if err != nil {
		return fmt.Errorf("migrations: %w", err)
	}
	m.sets = append(m.sets, set{table, provider})
	return nil
}

// Up applies what is pending. Any number of processes may call it at once, and
// migrations that only a newer build knows are no obstacle.
func (m *Migrator) Up(ctx context.Context) error {
	for _, s := range m.sets {
		if err := m.up(ctx, s); ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (m *Migrator) up(ctx context.Context, s set) error {
	if pending, err := m.pending(ctx, s); err != nil || !pending {
		return err
	}
	lock, err := m.lock(ctx)
	if err != nil {
		return err
	}
	defer lock.Rollback() //nolint:errcheck // it only holds the lock
	applied, err := s.Up(ctx)
	m.db.SetMaxIdleConns(0) // a migration's SET must not outlive it
	m.db.SetMaxIdleConns(m.db.Stats().MaxOpenConnections)
	if partial, ok := errors.AsType[*goose.PartialError](err); ok {
		applied, err = partial.Applied, fmt.Errorf("%s: %w", partial.Failed.Source.Path, partial.Err)
	}
	for _, a := range applied {
		m.log.Info("migration applied", "file", a.Source.Path, "duration", a.Duration)
	}
	return err
}

// Check returns an error if lastcall's own tables are not up to date, and only
// warns of the application's, which may be meant to follow the deploy.
func (m *Migrator) Check(ctx context.Context) error {
	for i, s := range m.sets {
		switch pending, err := m.pending(ctx, s); {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil:
			return err
		case pending && i == 0:
			return errors.New("MIGRATE_ON_START is off and migrations are pending: run the migrate command")
		case pending:
			m.log.Warn("migrations are pending: run the migrate command")
		}
	}
	return nil
}

// pending only reads. goose's own check creates the version table, which fails
// when several processes do it at once.
func (m *Migrator) pending(ctx context.Context, s set) (bool, error) {
	var applied []int64
	err := m.db.SelectContext(ctx, &applied, "SELECT version_id FROM "+s.table+" WHERE is_applied")
	if e, ok := errors.AsType[*pq.Error](err); ok && e.Code.Name() == "undefined_table" {
		return true, nil
	}
	return slices.ContainsFunc(s.ListSources(), func(file *goose.Source) bool { return !slices.Contains(applied, file.Version) }), err
}

// lock returns a transaction that holds the lock; a session's lock would not
// work behind PgBouncer. It polls, because a statement that waited would
// deadlock with a CREATE INDEX CONCURRENTLY in the holder's migration.
func (m *Migrator) lock(ctx context.Context) (*sql.Tx, error) {
	for tries := 0; ; tries++ {
		tx, err := m.db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
		if err != nil {
			return nil, err
		}
		var got bool
		var unused string
		err = tx.QueryRowContext(ctx, fmt.Sprintf(
			"SELECT pg_try_advisory_xact_lock(%d), set_config('idle_in_transaction_session_timeout', '0', true)", lockKey)).Scan(&got, &unused)
		if got {
			return tx, nil
		}
		if err = errors.Join(err, tx.Rollback()); err != nil {
			return nil, err
		}
		if tries == 20 {
			m.log.Info("waiting for another process's migrations")
		}
		time.Sleep(50 * time.Millisecond)
	}
}
