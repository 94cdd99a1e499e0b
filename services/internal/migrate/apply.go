package migrate

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/pressly/goose/v3"
	"github.com/pressly/goose/v3/database"

	"github.com/lastcall/lastcall/infra/postgres"
)

type direction string

const (
	up   direction = "applied"
	down direction = "undone"
)

// apply runs one migration and records it. Its error names the file.
func (m *Migrator) apply(ctx context.Context, s *set, source *goose.Source, way direction, held *lock) error {
	name := Migration{Version: source.Version, source: source}.String()
	began := time.Now()
	err := m.run(ctx, s, source, way, held)
	if partial, ok := errors.AsType[*goose.PartialError](err); ok {
		err = partial.Err
	}
	if err == nil {
		err = m.checkRecorded(ctx, s, source, way)
	}
	switch {
	case err == nil:
		m.log.Info("migration "+string(way), "file", name, "duration", time.Since(began))
		return nil
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	case errors.Is(err, driver.ErrBadConn), errors.Is(err, postgres.ErrInterrupted): // lib/pq drops the server's reason
		err = fmt.Errorf("its connection was ended, as by a restart or the role's transaction_timeout; "+
			"the server's log says why: %w", err)
	}
	return fmt.Errorf("%s: %w", name, err)
}

func (m *Migrator) run(ctx context.Context, s *set, source *goose.Source, way direction, held *lock) error {
	defer closeIdle(m.pool.Migrations) // the next migration starts on a new connection

	indexes, err := readIndexes(s.files, source, way)
	if err != nil {
		return err
	}
	if err := indexes.dropInvalid(ctx, s.db, m.log); err != nil {
		return err
	}
	before, err := saveSession(ctx, m.pool.Migrations) // Own may show settings that are only a transaction's
	if err != nil {
		return err
	}
	provider, err := s.provider(ctx, func(ctx context.Context, db database.DBTxConn) error {
		if err := before.restore(ctx, db); err != nil {
			return err
		}
		if err := checkPath(ctx, db); err != nil {
			return err
		}
		_, inTx := db.(*sql.Tx)
		if err := indexes.checkValid(ctx, db, inTx); err != nil {
			return err
		}
		return held.fence(ctx, db)
	})
	if err != nil {
		return err
	}
	_, err = provider.ApplyVersion(ctx, source.Version, way == up)
	return err
}

// checkRecorded looks from another connection, which sees only what is committed.
func (m *Migrator) checkRecorded(ctx context.Context, s *set, source *goose.Source, way direction) error {
	pending, err := s.pending(ctx, m.pool.Own)
	isPending := slices.Contains(pending, source)
	if err == nil && isPending == (way == up) {
		return errors.New("it ran, but was not committed; end each BEGIN in it with a COMMIT")
	}
	return err
}

func closeIdle(db *sqlx.DB) {
	db.SetMaxIdleConns(0)
	db.SetMaxIdleConns(db.Stats().MaxOpenConnections)
}
