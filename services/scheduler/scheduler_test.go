package scheduler_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"go.uber.org/goleak"

	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/services/scheduler"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func failingEvery(spec string) app.Setup {
	return func(a *app.App) error {
		a.Tasks.HandleFunc("t", func(context.Context, *asynq.Task) error { return errors.New("it failed") })
		a.Schedule(scheduler.Entry{Spec: spec, Type: "t"})
		return nil
	}
}

func TestReplicasRunEachTickOnceThoughAllFail(t *testing.T) {
	t.Parallel()
	cfg := apptest.Servers(t)
	began := time.Now()
	var a *apptest.App
	for range 3 {
		a = apptest.StartOn(t, cfg, failingEvery("@every 1s"))
	}
	var failed, all int
	apptest.Eventually(t, "four ticks have failed", func() bool {
		return a.DB.QueryRow("SELECT count(*) FILTER (WHERE status = 'failed'), count(*) FROM lastcall_jobs").Scan(&failed, &all) == nil && failed >= 4
	})
	if ticks := time.Now().Unix() - began.Unix(); int64(all) > ticks {
		t.Errorf("%d jobs for %d ticks", all, ticks)
	}
}

func TestAfterDowntimeOnlyTheLatestTickRuns(t *testing.T) {
	t.Parallel()
	cfg := apptest.Servers(t)
	// restart pretends that the last tick was long ago, and counts the jobs after a start.
	restart := func(spec string) (n int) {
		a := apptest.StartOn(t, cfg, failingEvery(spec))
		apptest.Eventually(t, "the schedule is up to date", func() bool {
			var row string
			return a.DB.Get(&row, "SELECT spec FROM lastcall_schedules WHERE last_tick > now() - interval '2 years'") == nil && strings.HasPrefix(row, spec)
		})
		a.Drain()
		a.DB.MustExec("UPDATE lastcall_schedules SET last_tick = now() - interval '10 years'")
		if err := a.DB.Get(&n, "SELECT count(*) FROM lastcall_jobs"); err != nil {
			t.Fatal(err)
		}
		return n
	}
	if isNew, missed, changed := restart("@yearly"), restart("@yearly"), restart("@monthly"); isNew != 0 || missed != 1 || changed != 1 {
		t.Errorf("jobs so far: %d when new, %d after downtime, %d after a change", isNew, missed, changed)
	}
}
