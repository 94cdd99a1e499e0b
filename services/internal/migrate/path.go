package migrate

import (
	"context"

	"github.com/pressly/goose/v3/database"
)

// checkPath refuses a migration that gives new connections a search_path on which
// the version tables are not found. The next start would take the database for an
// empty one, run every migration again, and see none of the stored jobs.
func checkPath(ctx context.Context, db database.DBTxConn) error {
	_, err := db.ExecContext(ctx, `DO $$
		DECLARE
			path_now text := current_setting('search_path');
			path_next text;
			found_now regclass[] := ARRAY[to_regclass('lastcall_migrations'), to_regclass('goose_db_version')];
		BEGIN
			SELECT option_value INTO path_next FROM pg_db_role_setting, pg_options_to_table(setconfig)
			WHERE option_name = 'search_path'
				AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
				AND setrole IN (0, (SELECT oid FROM pg_roles WHERE rolname = session_user))
				AND (SELECT source FROM pg_settings WHERE name = 'search_path') NOT IN ('client', 'session')
			ORDER BY setrole DESC, setdatabase DESC LIMIT 1;
			IF path_next <> path_now THEN
				PERFORM set_config('search_path', path_next, true);
				IF found_now <> ARRAY[to_regclass('lastcall_migrations'), to_regclass('goose_db_version')] THEN
					RAISE 'new connections would have the search_path "%", which hides the record of migrations '
						'and the stored jobs; keep their schema on it, as in "%, public"', path_next, path_next;
				END IF;
				PERFORM set_config('search_path', path_now, true);
			END IF;
		END $$`)
	return err
}
