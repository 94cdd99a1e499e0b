package migrate_test

import (
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/fstest"

	"go.uber.org/goleak"

	"github.com/lastcall/lastcall/infra/config"
	"github.com/lastcall/lastcall/infra/postgres"
	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/services/internal/migrate"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// build is a process whose migrations are these names and texts.
func build(t *testing.T, cfg config.Config, files ...string) (*migrate.Migrator, *postgres.Pool) {
	t.Helper()
	dir := fstest.MapFS{}
	for i := 0; i < len(files); i += 2 {
		dir["db/migrations/"+files[i]] = &fstest.MapFile{Data: []byte(files[i+1])}
	}
	log := slog.New(slog.DiscardHandler)
	pool, err := postgres.Open(cfg, log)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(pool.Close)
	m, err := migrate.New(pool, dir, log)
	if err != nil {
		t.Fatal(err)
	}
	return m, pool
}

const (
	first = "\uFEFF-- +goose Up\r\nCREATE TABLE jobs (n int);\r\nINSERT INTO jobs VALUES (1);\r\n"
	index = "-- +goose NO TRANSACTION\n-- +goose Up\nCREATE INDEX CONCURRENTLY ON jobs (n);\n"
)

func TestTenReplicasAtOnceThenOtherBuilds(t *testing.T) {
	t.Parallel()
	cfg := apptest.Servers(t)
	var replicas sync.WaitGroup
	for range 10 {
		m, _ := build(t, cfg, "1_first.sql", first, "3_index.sql", index)
		replicas.Go(func() {
			if err := m.Up(t.Context()); err != nil {
				t.Error(err)
			}
		})
	}
	replicas.Wait()

	older, pool := build(t, cfg, "1_first.sql", first)
	pool.DB.MustExec("INSERT INTO lastcall_migrations (version_id, is_applied) VALUES (999, true)")
	branch, _ := build(t, cfg, "1_first.sql", first, "2_late.sql", "-- +goose Up\nINSERT INTO jobs VALUES (2);")
	var sum int
	for _, err := range []error{older.Check(t.Context()), older.Up(t.Context()), branch.Up(t.Context()), pool.DB.Get(&sum, "SELECT sum(n) FROM jobs")} {
		if err != nil || sum != 3 {
			t.Error(sum, err)
		}
	}
}

func TestErrorsSayWhatToDo(t *testing.T) {
	t.Parallel()
	m, _ := build(t, apptest.Servers(t), "1_bad.sql", "-- +goose Up\nCREATE TABEL x ();")
	if err := m.Check(t.Context()); err == nil || !strings.Contains(err.Error(), "run the migrate command") {
		t.Error(err)
	}
	if err := m.Up(t.Context()); err == nil || !strings.Contains(err.Error(), "1_bad.sql") || !strings.Contains(err.Error(), "TABEL") {
		t.Error(err)
	}
}
