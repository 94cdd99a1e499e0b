package test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"
	"golang.org/x/sync/errgroup"

	"github.com/lastcall/lastcall/infra/postgres"
	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/services/jobs"
	"github.com/lastcall/lastcall/services/scheduler"
	"github.com/lastcall/lastcall/test/rig"
)

func TestStoredSchedulesFireBehindPgBouncerAndShowInStatus(t *testing.T) {
	need(t, "pgbouncer")
	takeTurn(t)
	const tenants = 30
	ctx := t.Context()
	cfg := apptest.Servers(t)
	server := rig.NewPostgres(t, "-c", "fsync=off")
	cfg.DatabaseURL = rig.DatabaseURL(server.NewPgBouncer("", "default_pool_size = 4", "server_round_robin = 1"))
	setup := func(a *app.App) error {
		jobs.Define(a.Jobs, "digest", func(context.Context, string) error { return nil })
		return nil
	}
	a := apptest.StartOn(t, cfg, setup)
	apptest.StartOn(t, cfg, setup)

	// The first tick is half a day away, whenever this runs.
	spec := fmt.Sprintf("0 %d * * *", a.Now().UTC().Add(12*time.Hour).Hour())
	var callers errgroup.Group
	for i := range tenants {
		name := fmt.Sprintf("digest:%02d", i)
		entry := scheduler.Entry{Name: name, Spec: spec, Type: "digest", Payload: name}
		callers.Go(func() error {
			if i%2 == 0 {
				return a.Schedules.Put(ctx, entry)
			}
			return postgres.InTx(ctx, a.DB, func(tx *sqlx.Tx) error { return a.Schedules.PutTx(ctx, tx, entry) })
		})
	}
	rig.Must(t, callers.Wait())
	rig.Must(t, a.Schedules.Delete(ctx, "digest:00"))
	listed, err := a.Schedules.List(ctx, scheduler.Filter{Prefix: "digest:"})
	rig.Must(t, err)
	equal(t, "schedules listed", len(listed), tenants-1)

	a.Advance(24 * time.Hour)
	var fired string
	rig.Must(t, server.DB.Get(&fired,
		"SELECT count(*) || ' of ' || count(DISTINCT payload::text) FROM lastcall_jobs WHERE status = 'completed'"))
	equal(t, "jobs, of so many schedules", fired, fmt.Sprint(tenants-1, " of ", tenants-1))

	env := []string{"DATABASE_URL=" + cfg.DatabaseURL, "REDIS_URL=" + cfg.RedisURL}
	has(t, run(t, rig.Dir(t), env, starter, "status"),
		"exit 0", "SCHEDULE ", "digest:", spec, fmt.Sprint(tenants-1, " stored, 0 stuck"), "!digest:00")
}
