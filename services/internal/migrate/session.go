package migrate

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/jmoiron/sqlx"
	"github.com/pressly/goose/v3/database"
)

// A session is the state of a connection before a migration, as the statements
// that bring it back. To close the connection afterwards is not enough: the
// migration is recorded on it, and a pooler hands it on to other clients.
type session struct{ statements string }

// saveSession keeps what a pooler has SET, which RESET ALL would undo as well.
func saveSession(ctx context.Context, db *sqlx.DB) (session, error) {
	var settings string
	err := db.GetContext(ctx, &settings, `
		SELECT string_agg(format('SELECT pg_catalog.set_config(%L, %L, false);', name, current_setting(name)), '')
		FROM (SELECT name FROM pg_settings WHERE source = 'session'
				AND name NOT IN ('transaction_isolation', 'transaction_read_only', 'transaction_deferrable')
			UNION ALL SELECT 'role') AS changed`)
	return session{"RESET SESSION AUTHORIZATION; RESET ROLE; RESET ALL; DISCARD TEMP;" + settings}, err
}

func (s session) restore(ctx context.Context, db database.DBTxConn) error {
	if _, inTx := db.(*sql.Tx); inTx { // deferred triggers still need the migration's settings
		if _, err := db.ExecContext(ctx, "SET CONSTRAINTS ALL IMMEDIATE"); err != nil {
			return err
		}
	}
	if _, err := db.ExecContext(ctx, s.statements); err != nil {
		return fmt.Errorf("restore the connection's settings: %w", err)
	}
	return nil
}
