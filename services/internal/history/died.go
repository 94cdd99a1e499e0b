package history

import (
	"context"

	"github.com/jmoiron/sqlx"
)

// MarkDead shows an instance as died from now on, unless it left a report. It is
// safe to repeat.
func MarkDead(ctx context.Context, db *sqlx.DB, instance string) error {
	_, err := db.ExecContext(ctx, `
		UPDATE lastcall_instances SET died = true, seen_at = now() WHERE id = $1 AND shutdown IS NULL AND NOT died`,
		instance)
	return err
}
