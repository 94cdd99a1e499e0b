package postgres

import (
	"context"
	"database/sql"

	"github.com/jmoiron/sqlx"
)

// InTx runs fn in a transaction, and commits it if fn returns nil.
func InTx(ctx context.Context, db *sqlx.DB, fn func(*sqlx.Tx) error) error {
	return inTx(ctx, db, nil, fn)
}

// InReadCommittedTx is [InTx] at that level, whatever the server's default is.
func InReadCommittedTx(ctx context.Context, db *sqlx.DB, fn func(*sqlx.Tx) error) error {
	return inTx(ctx, db, &sql.TxOptions{Isolation: sql.LevelReadCommitted}, fn)
}

func inTx(ctx context.Context, db *sqlx.DB, options *sql.TxOptions, fn func(*sqlx.Tx) error) error {
	tx, err := db.BeginTxx(ctx, options)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // after an error or a panic; nothing after a commit
	if err := fn(tx); err != nil {
		return err
	}
	return tx.Commit()
}
