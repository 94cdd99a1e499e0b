// Package migrate applies lastcall's SQL migrations and the application's,
// with goose. Each set has a version table of its own.
package migrate

import (
	"context"
	"embed"
	"errors"
	"io/fs"
	"log/slog"

	"github.com/pressly/goose/v3"

	"github.com/lastcall/lastcall/infra/postgres"
)

//go:embed schema
var schema embed.FS

// A Migrator knows the migrations of one program.
type Migrator struct {
	pool *postgres.Pool
	log  *slog.Logger
	sets []*set // lastcall's first
}

// New reads the application's migrations from files, which may be nil.
func New(pool *postgres.Pool, files fs.FS, log *slog.Logger) (*Migrator, error) {
	own, err := newSet(pool.Own, "lastcall_migrations", schema, goose.WithDisableGlobalRegistry(true))
	if err != nil {
		return nil, err
	}
	m := &Migrator{pool: pool, log: log, sets: []*set{own}}
	if files == nil {
		return m, nil
	}
	application, err := newSet(pool.Migrations, "goose_db_version", files)
	if err != nil {
		return nil, err
	}
	m.sets = append(m.sets, application)
	return m, nil
}

// Up applies what is pending. Any number of processes may call it at once, and
// migrations that only a newer build knows are no obstacle.
func (m *Migrator) Up(ctx context.Context) error {
	for _, s := range m.sets {
		err := m.up(ctx, s)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (m *Migrator) up(ctx context.Context, s *set) error {
	if pending, err := s.pending(ctx, m.pool.Own); err != nil || len(pending) == 0 {
		return err
	}
	return withLock(ctx, m.pool.Own, m.log, func(ctx context.Context, held *lock) error {
		pending, err := s.pending(ctx, m.pool.Own) // the last holder may have applied them
		if err != nil {
			return err
		}
		for _, source := range pending {
			if s.isUnwritten(source) {
				m.log.Warn("a migration is not written yet, and stays pending", "file", source.Path)
				continue
			}
			if err := m.apply(ctx, s, source, up, held); err != nil {
				return err
			}
		}
		return nil
	})
}

// Check returns an error if lastcall's own tables are not up to date, and only
// warns of the application's, which may be meant to follow the deploy.
func (m *Migrator) Check(ctx context.Context) error {
	for i, s := range m.sets {
		switch pending, err := s.pending(ctx, m.pool.Own); {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil:
			return err
		case len(pending) > 0 && i == 0:
			return errors.New("MIGRATE_ON_START is off and migrations are pending: run the migrate command")
		case len(pending) > 0:
			m.log.Warn("migrations are pending: run the migrate command")
		}
	}
	return nil
}
