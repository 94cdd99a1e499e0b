package test

import (
	"context"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/services/jobs"
	"github.com/lastcall/lastcall/test/rig"
)

func TestStepsChildrenAndWaitsBehindPgBouncer(t *testing.T) {
	need(t, "pgbouncer")
	takeTurn(t)
	server := rig.NewPostgres(t, "-c", "fsync=off")
	server.DB.MustExec("CREATE TABLE effects (n int); ALTER ROLE postgres SET default_transaction_isolation = serializable")
	cfg := apptest.Servers(t)
	cfg.DatabaseURL = rig.DatabaseURL(server.NewPgBouncer("", "default_pool_size = 3", "server_round_robin = 1"))
	setup := func(a *app.App) error {
		child := jobs.Define(a.Jobs, "child", func(context.Context, int) error { return nil })
		jobs.Define(a.Jobs, "long", func(ctx context.Context, n int64) error {
			if _, err := child.Gather(ctx, "children", []int{1, 2}, jobs.InOrder("children")); err != nil {
				return err
			}
			return stepAndSleep(ctx, n)
		})
		return nil
	}
	cfg.Services = []string{"worker"}
	apptest.StartOn(t, cfg, setup)
	cfg.Services = []string{"api"}
	a := apptest.StartOn(t, cfg, setup)

	job, err := a.Jobs.Submit(t.Context(), "long", 7)
	rig.Must(t, err)
	_, answer := a.Do("GET /jobs/"+job.ID+"?wait=50s", "")
	has(t, answer, `"status":"completed"`, `"attempts":1`, `"progress":{"done":7,"total":7}`)
	var sum int
	rig.Must(t, server.DB.Get(&sum, "SELECT sum(n) FROM effects"))
	equal(t, "effects", sum, 7)
}

func stepAndSleep(ctx context.Context, n int64) error {
	done, err := jobs.Step(ctx, "plain", func(context.Context) (int64, error) { return n, nil })
	if err != nil {
		return err
	}
	_, err = jobs.StepTx(ctx, "effect", func(ctx context.Context, tx *sqlx.Tx) (struct{}, error) {
		_, err := tx.ExecContext(ctx, "INSERT INTO effects VALUES ($1)", done)
		return struct{}{}, err
	})
	if err != nil {
		return err
	}
	jobs.SetProgress(ctx, done, n)
	return jobs.Sleep(ctx, "nap", 100*time.Millisecond)
}
