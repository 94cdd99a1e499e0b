package test

import (
	"context"
	"io/fs"
	"log/slog"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/fstest"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/lastcall/lastcall/infra/config"
	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/test/rig"
)

// startAndStop runs an app with these migrations until it is ready.
func (s *site) startAndStop(databasePort int, migrations fs.FS) error {
	cfg := config.Defaults()
	cfg.Env, cfg.Host, cfg.Port, cfg.HealthCheckTimeout = config.Development, "127.0.0.1", rig.Port(), 20*time.Second
	cfg.DatabaseURL, cfg.RedisURL = rig.DatabaseURL(databasePort), strings.TrimPrefix(s.env[1], "REDIS_URL=")
	cfg.Services = []string{"api"}
	a, err := app.New(cfg, slog.New(slog.DiscardHandler), func(a *app.App) error {
		a.Migrations = migrations
		return nil
	})
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(s.Context())
	defer stop()
	return a.Run(ctx, app.Launch{Signals: make(chan os.Signal), Ready: stop}).Err
}

func oneMigration(text string) fs.FS { return fstest.MapFS{"1_only.sql": {Data: []byte(text)}} }

func TestTheMigrationLockOutlastsTheRolesTransactionTimeout(t *testing.T) {
	need(t, rig.Postgres18)
	s := newLongSite(t)
	server := rig.NewPostgres18(t, "-c", "fsync=off")
	s.db = server.DB
	// From 5 s on, lastcall leaves a limit in force on its own connections.
	s.db.MustExec("CREATE TABLE runs (); ALTER ROLE postgres SET transaction_timeout = '5s'")
	slow := oneMigration("-- +goose NO TRANSACTION\n-- +goose Up\nINSERT INTO runs DEFAULT VALUES;\n" +
		strings.Repeat("SELECT pg_sleep(1);\n", 6))
	var replicas sync.WaitGroup
	for range 3 {
		replicas.Go(func() { equal(t, "a replica's error", s.startAndStop(server.Port, slow), nil) })
	}
	replicas.Wait()
	equal(t, "runs", s.count("runs"), 1)
}

func TestAMigrationsSettingsReachNoOtherClientOfPgBouncer(t *testing.T) {
	need(t, "pgbouncer")
	s := newSite(t)
	server := s.usePostgres()
	s.db.MustExec("ALTER ROLE postgres SET statement_timeout = '4s'")
	port := server.NewPgBouncer("connect_query='SET work_mem = 7000'", "default_pool_size = 3")
	rig.Must(t, s.startAndStop(port, oneMigration(
		"-- +goose Up\nCREATE SCHEMA shop;\nSET search_path TO shop;\nSET work_mem = 64;\nSET ROLE pg_monitor;\n")))

	pool := openPostgres(t, rig.DatabaseURL(port))
	var held []*sqlx.Tx
	fillPool(t, pool.DB, 3)
	for range 3 { // every connection that PgBouncer has
		tx := pool.DB.MustBegin()
		held = append(held, tx)
		var got string
		rig.Must(t, tx.Get(&got, `SELECT concat_ws(' ', current_user, current_setting('search_path'),
			current_setting('work_mem'), current_setting('statement_timeout'))`))
		equal(t, "settings", got, `postgres "$user", public 7000kB 4s`)
	}
	for _, tx := range held {
		rig.Must(t, tx.Rollback())
	}
}
