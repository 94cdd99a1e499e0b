package postgres

import (
	"context"

	"github.com/jmoiron/sqlx"
)

// InTx runs fn in a transaction, and commits it if fn returns nil.
func InTx(ctx context.Context, db *sqlx.DB, fn func(*sqlx.Tx) error) error {
	tx, err := db.BeginTxx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // after an error or a panic; nothing after a commit
	if err := fn(tx); err != nil {
		return err
	}
	return tx.Commit()
}
