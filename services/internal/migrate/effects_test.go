package migrate_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/services/internal/migrate"
)

const (
	up   = "-- +goose Up\n"
	noTx = "-- +goose NO TRANSACTION\n" + up

	invalidIndexes = `SELECT coalesce(string_agg(indexrelid::regclass::text, ' ' ORDER BY indexrelid), '')
		FROM pg_index WHERE NOT indisvalid`
	versions = "SELECT coalesce(string_agg(version_id::text, ' ' ORDER BY id), '') FROM goose_db_version"
)

func expect(t *testing.T, db *sqlx.DB, query, want string) {
	t.Helper()
	var got string
	if err := db.Get(&got, query); err != nil || got != want {
		t.Errorf("%s: %q, %v; want %q", query, got, err, want)
	}
}

func expectError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(fmt.Sprint(err), part) {
			t.Errorf("want %q in the error: %v", part, err)
		}
	}
}

func mustUp(t *testing.T, m *migrate.Migrator) {
	t.Helper()
	if err := m.Up(t.Context()); err != nil {
		t.Fatal(err)
	}
}

func startUp(ctx context.Context, m *migrate.Migrator) <-chan error {
	done := make(chan error, 1)
	go func() { done <- m.Up(ctx) }()
	return done
}

// await returns when a row of this database's activity meets the condition.
func await(t *testing.T, db *sqlx.DB, condition string) {
	t.Helper()
	query := "SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND " +
		"pid <> pg_backend_pid() AND " + condition + ")"
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		var met bool
		if err := db.Get(&met, query); err != nil {
			t.Fatal(err)
		}
		if met {
			return
		}
	}
	t.Fatal("gave up waiting for ", condition)
}

// hold runs a statement in a transaction that stays open until release.
func hold(t *testing.T, db *sqlx.DB, statement string) (release func()) {
	tx := db.MustBegin()
	tx.MustExec(statement)
	release = func() { _ = tx.Rollback() }
	t.Cleanup(release)
	return release
}

// leaveInvalid makes an invalid index on a table that has duplicates.
func leaveInvalid(t *testing.T, db *sqlx.DB, name, table string) {
	t.Helper()
	_, err := db.Exec("CREATE UNIQUE INDEX CONCURRENTLY " + name + " ON " + table + " (n)")
	expectError(t, err, "could not create unique index")
}

const unique = noTx + "CREATE UNIQUE INDEX CONCURRENTLY IF NOT EXISTS one_each ON jobs (n);\n"

func TestAnInterruptedIndexIsBuiltAgain(t *testing.T) {
	t.Parallel()
	m, pool := build(t, apptest.Servers(t), "1_unique.sql", unique)
	pool.DB.MustExec("CREATE TABLE jobs (n int)")
	release := hold(t, pool.DB, "INSERT INTO jobs VALUES (1)")
	ctx, stop := context.WithCancel(t.Context())
	done := startUp(ctx, m)
	await(t, pool.DB, "query LIKE '%one_each ON%' AND wait_event = 'virtualxid'")
	stop()
	expectError(t, <-done, "canceled")
	apptest.Eventually(t, "the request to cancel has arrived", func() bool { // Up waits only a moment for that
		var waiting bool
		err := pool.DB.Get(&waiting, `SELECT EXISTS (
			SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'virtualxid')`)
		return err == nil && !waiting
	})
	release()
	expect(t, pool.DB, invalidIndexes, "one_each")

	mustUp(t, m)
	expect(t, pool.DB, invalidIndexes, "")
	_, err := pool.DB.Exec("INSERT INTO jobs VALUES (1), (1)")
	expectError(t, err, "one_each")
}

func TestOnlyTheMigrationsOwnInvalidIndexesAreTouched(t *testing.T) {
	t.Parallel()
	m, pool := build(t, apptest.Servers(t), "1_unique.sql", noTx+`
-- CREATE INDEX debris ON jobs (n);
create unique index concurrently if not exists ONE_EACH -- of its kind
	on "Shop" . jobs using btree (n);
SET search_path TO "Shop", public;
CREATE UNIQUE INDEX CONCURRENTLY "Second one" ON jobs(n);
CREATE INDEX parent ON ONLY parts (n);
-- +goose Down
CREATE INDEX debris ON public.jobs (n);
`)
	pool.DB.MustExec(`CREATE SCHEMA "Shop";
		CREATE TABLE jobs AS SELECT 1 AS n FROM generate_series(1, 2);
		CREATE TABLE "Shop".jobs AS TABLE jobs;
		CREATE TABLE parts (n int) PARTITION BY LIST (n);
		CREATE TABLE part PARTITION OF parts DEFAULT`)
	leaveInvalid(t, pool.DB, "debris", "jobs")
	leaveInvalid(t, pool.DB, "one_each", "jobs")
	leaveInvalid(t, pool.DB, `"Second one"`, `"Shop".jobs`)
	for range 2 { // the duplicates are an error each time
		expectError(t, m.Up(t.Context()), "1_unique.sql", `could not create unique index "one_each"`)
	}
	pool.DB.MustExec(`TRUNCATE "Shop".jobs`)
	mustUp(t, m)
	expect(t, pool.DB, invalidIndexes, "debris one_each parent")
}

func TestAnIndexThatAKilledProcessIsStillBuildingIsAwaited(t *testing.T) {
	t.Parallel()
	m, pool := build(t, apptest.Servers(t), "1_unique.sql", unique)
	pool.DB.MustExec("CREATE TABLE jobs (n int)")
	release := hold(t, pool.DB, "INSERT INTO jobs VALUES (1)")
	orphan := make(chan error, 1)
	go func() {
		_, err := pool.DB.Exec("CREATE UNIQUE INDEX CONCURRENTLY one_each ON jobs (n)")
		orphan <- err
	}()
	await(t, pool.DB, "wait_event = 'virtualxid'")
	var built string
	if err := pool.DB.Get(&built, "SELECT 'one_each'::regclass::oid"); err != nil {
		t.Fatal(err)
	}
	done := startUp(t.Context(), m)
	await(t, pool.DB, "query LIKE '%pg_stat_progress_create_index%'")
	release()
	if orphanErr, err := <-orphan, <-done; orphanErr != nil || err != nil {
		t.Fatal(orphanErr, err)
	}
	expect(t, pool.DB, "SELECT 'one_each'::regclass::oid", built)
}

func TestAnInvalidIndexWhoseNameIsNotInTheFileIsRefused(t *testing.T) {
	t.Setenv("INDEX_NAME", "one_each")
	m, pool := build(t, apptest.Servers(t), "1_unique.sql",
		noTx+"-- +goose ENVSUB ON\nCREATE UNIQUE INDEX CONCURRENTLY IF NOT EXISTS ${INDEX_NAME} ON jobs (n);\n")
	pool.DB.MustExec("CREATE TABLE jobs AS SELECT 1 AS n FROM generate_series(1, 2)")
	leaveInvalid(t, pool.DB, "one_each", "jobs")
	expectError(t, m.Up(t.Context()), "1_unique.sql", "DROP INDEX CONCURRENTLY public.one_each;")
	expect(t, pool.DB, versions, "0")
}

func TestWhatAMigrationDoesToItsConnectionEndsWithIt(t *testing.T) {
	t.Parallel()
	const log = "INSERT INTO public.seen VALUES (concat_ws(' ', current_user, current_setting('search_path')));\n"
	files := []string{
		"1_path.sql", up + "CREATE TABLE seen (who text);\nCREATE SCHEMA shop;\nSET search_path TO shop;\n" + log,
		"2_dump.sql", noTx + log + "SELECT pg_catalog.set_config('search_path', '', false);\n",
		"3_role.sql", up + log + "SET ROLE pg_monitor;\n",
		"4_user.sql", noTx + log + "SET SESSION AUTHORIZATION pg_monitor;\nSET default_transaction_read_only = on;\n",
		"5_temp.sql", up + log + "CREATE TEMP TABLE goose_db_version ();\nPREPARE p AS SELECT;\n",
		"6_deferred.sql", up + `PREPARE p AS SELECT;
SET search_path TO shop;
CREATE TABLE orders (n int);
CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM FROM orders; RETURN NULL; END';
CREATE CONSTRAINT TRIGGER audit AFTER INSERT ON orders INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION audit();
INSERT INTO orders VALUES (1);
`,
		"7_first_in_the_path.sql", up + "CREATE SCHEMA postgres;\n",
	}
	cfg := apptest.Servers(t)
	m, pool := build(t, cfg, files...)
	mustUp(t, m)
	next, _ := build(t, cfg, append(files, "8_next.sql", up+"SELECT;\n")...)
	mustUp(t, next)

	const usual = `postgres "$user", public`
	expect(t, pool.DB, versions, "0 1 2 3 4 5 6 7 8")
	expect(t, pool.DB, "SELECT string_agg(who, '|') FROM seen", "postgres shop"+strings.Repeat("|"+usual, 4))
	expect(t, pool.Own, "SELECT current_user || ' ' || current_setting('search_path')", usual)
}

func TestAMigrationThatLeavesItsTransactionOpenIsNotApplied(t *testing.T) {
	t.Parallel()
	m, _ := build(t, apptest.Servers(t), "1_open.sql", noTx+"BEGIN;\nCREATE TABLE jobs (n int);\n")
	expectError(t, m.Up(t.Context()), "1_open.sql", "COMMIT")
}

// endLock ends the connection that holds the migration lock, and returns the
// moment that it is gone.
const endLock = `-- +goose StatementBegin
DO $$ BEGIN LOOP
	PERFORM pg_terminate_backend(pid) FROM pg_locks
	WHERE locktype = 'advisory' AND objid = x'63616c6c'::int AND granted
		AND database = (SELECT oid FROM pg_database WHERE datname = current_database());
	EXIT WHEN NOT FOUND;
END LOOP; END $$;
-- +goose StatementEnd
`

func TestAMigrationStopsWhenTheLockIsLost(t *testing.T) {
	t.Parallel()
	const insert = "INSERT INTO jobs VALUES (1);\n"
	for name, text := range map[string]string{
		"while it runs":            noTx + endLock + "SELECT pg_sleep(30);\n" + insert,
		"in its very last instant": up + insert + endLock,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m, pool := build(t, apptest.Servers(t), "1_once.sql", text)
			pool.DB.MustExec("CREATE TABLE jobs (n int)")
			expectError(t, m.Up(t.Context()), "1_once.sql", "lock was lost")
			expect(t, pool.DB, "SELECT count(*) FROM jobs", "0")
			expect(t, pool.DB, versions, "0")
		})
	}
}

func TestTheNextHolderWaitsForACommitThatIsUnderWay(t *testing.T) {
	t.Parallel()
	cfg := apptest.Servers(t)
	m, pool := build(t, cfg, "1_first.sql", first)
	mustUp(t, m)
	// This is a process that lost the lock just after its last look at it.
	committing := pool.DB.MustBegin()
	committing.MustExec(`SELECT pg_advisory_xact_lock(x'6c61737463616c6d'::bigint);
		INSERT INTO jobs VALUES (2);
		INSERT INTO goose_db_version (version_id, is_applied) VALUES (2, true)`)
	next, _ := build(t, cfg, "1_first.sql", first, "2_once.sql", up+"INSERT INTO jobs VALUES (2);\n")
	done := startUp(t.Context(), next)
	await(t, pool.DB, "query LIKE 'SELECT pg%advisory_xact_lock(%' || x'6c61737463616c6d'::bigint || ')'")
	if commitErr, err := committing.Commit(), <-done; commitErr != nil || err != nil {
		t.Fatal(commitErr, err)
	}
	expect(t, pool.DB, "SELECT sum(n) FROM jobs", "3")
}

func TestAMigrationCannotHideTheVersionTablesFromNewConnections(t *testing.T) {
	t.Parallel()
	cfg := apptest.Servers(t)
	const shop = "-- +goose Up\nCREATE SCHEMA shop;\n"
	setPath := func(path string) string {
		return "-- +goose Up\n-- +goose StatementBegin\nDO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET search_path TO " +
			path + "', current_database()); END $$;\n-- +goose StatementEnd\n"
	}
	hiding, _ := build(t, cfg, "1_shop.sql", shop, "2_path.sql", setPath("shop"))
	expectError(t, hiding.Up(t.Context()), "2_path.sql", `as in "shop, public"`)

	for range 2 {
		mended, pool := build(t, cfg, "1_shop.sql", shop, "2_path.sql", setPath("shop, public"))
		mustUp(t, mended)
		expect(t, pool.DB, "SELECT count(*) FROM pg_tables WHERE tablename = 'lastcall_jobs'", "1")
	}
}
