package scheduler_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/lastcall/lastcall/infra/postgres"
	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/services/jobs"
	"github.com/lastcall/lastcall/services/scheduler"
)

func begin(t *testing.T, a *apptest.App) *sqlx.Tx {
	tx := a.DB.MustBegin()
	t.Cleanup(func() { _ = tx.Rollback() })
	return tx
}

func TestSchedulesArePutReadAndDeleted(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	var l ledger
	a := startIn2100(t, l.setup())
	for _, name := range []string{"a:1", "a:2", "a:3", "b"} {
		must(t, a.Schedules.Put(ctx, daily(name)))
	}
	page, err := a.Schedules.List(ctx, scheduler.Filter{Prefix: "a:", After: "a:1"})
	if err != nil || len(page) != 2 || page[0].Name != "a:2" || page[1].Next.Format(time.DateTime) != "2100-01-02 00:00:00" {
		t.Fatal(page, err)
	}

	for name, end := range map[string]func(*sqlx.Tx) error{"a:1": (*sqlx.Tx).Commit, "a:2": (*sqlx.Tx).Rollback} {
		tx := begin(t, a)
		must(t, a.Schedules.DeleteTx(ctx, tx, name))
		must(t, a.Schedules.PutTx(ctx, tx, daily("after "+name)))
		_, err := a.Schedules.GetTx(ctx, tx, "after "+name)
		must(t, err)
		if _, err := a.Schedules.Get(ctx, "after "+name); !errors.Is(err, jobs.ErrNotFound) {
			t.Error("before the commit:", err)
		}
		must(t, end(tx))
	}
	must(t, a.Schedules.Delete(ctx, "a:3"))
	must(t, a.Schedules.Delete(ctx, "a:3"))
	a.Advance(day)
	for name, want := range map[string]string{"a:1": "", "after a:1": "2", "a:2": "2", "after a:2": "", "a:3": "", "b": "2"} {
		l.expect(t, name, "2", want)
	}

	// With a tick due, one is put again as it was, and one with another spec.
	a.Drain()
	a.Advance(day)
	cfg := a.Config
	cfg.Services = []string{"api"}
	a = apptest.StartOn(t, cfg, l.setup())
	must(t, a.Schedules.Put(ctx, daily("a:2")))
	changed := daily("b")
	changed.Spec = "0 6 * * *"
	must(t, a.Schedules.Put(ctx, changed))
	cfg.Services = nil
	apptest.StartOn(t, cfg, l.setup()).Advance(day)
	l.expect(t, "a:2", "2", "2, 3, 4")
	l.expect(t, "b", "2 15h", "2 00h, 4 06h")
}

func TestAStoredScheduleKeepsItsOptionsAndTakesTheDefaultsOfTheDay(t *testing.T) {
	t.Parallel()
	type before struct{ Kept, Dropped int }
	type after struct{ Kept int }
	a := startIn2100(t, func(a *app.App) error {
		jobs.Define(a.Jobs, "t", func(context.Context, before) error { return nil }, jobs.Queue("low"))
		return nil
	})
	must(t, a.Schedules.Put(t.Context(), scheduler.Entry{
		Name: "s", Spec: "@daily", Type: "t", Payload: before{1, 2},
		Options: []jobs.Option{jobs.MaxAttempts(4), jobs.Tenant(""), jobs.Rate("r", 5, time.Minute), jobs.Unique("u")},
	}))
	read, err := a.Schedules.Get(t.Context(), "s")
	must(t, err)
	must(t, a.Schedules.Put(t.Context(), read.Entry))
	a.Drain()

	a = apptest.StartOn(t, a.Config, func(a *app.App) error {
		jobs.Define(a.Jobs, "t", func(context.Context, after) error { return nil }, jobs.Queue("critical"), jobs.Tenant("x"))
		return nil
	})
	job := a.Fire("s")
	if got := fmt.Sprintln(job.Queue, job.MaxAttempts, job.Keys, job.Unique, string(job.Payload), job.Tenant); got !=
		`critical 4 [rate:60s:r] u {"Kept":1,"Dropped":2} `+"\n" {
		t.Error(got)
	}
}

func TestPutRefusesMistakes(t *testing.T) {
	t.Parallel()
	var l ledger
	a := apptest.Start(t, l.setup(daily("declared")))
	tx := begin(t, a)
	for want, spoil := range map[string]func(*scheduler.Entry){
		"needs a Name":       func(e *scheduler.Entry) { e.Name = "" },
		"plain text":         func(e *scheduler.Entry) { e.Name = "\x00" },
		"unknown time zone":  func(e *scheduler.Entry) { e.Zone = "Mars/Olympus" },
		"may differ":         func(e *scheduler.Entry) { e.Zone = "Local" },
		"cannot store":       func(e *scheduler.Entry) { e.Spec, e.Zone = "TZ=UTC @daily", "\xff" },
		"not a cron spec":    func(e *scheduler.Entry) { e.Spec = "often" },
		"unknown task type":  func(e *scheduler.Entry) { e.Type = "other" },
		"does not fit":       func(e *scheduler.Entry) { e.Payload = 1 },
		"the limit is 65536": func(e *scheduler.Entry) { e.Payload = strings.Repeat("x", 1<<16) },
		"would share":        func(e *scheduler.Entry) { e.Options = []jobs.Option{jobs.IdempotencyKey("k")} },
		"from 0 to 1000":     func(e *scheduler.Entry) { e.CatchUp = 1001 },
		"would skip":         func(e *scheduler.Entry) { e.CatchUp, e.NoOverlap = 2, true },
		"would merge":        func(e *scheduler.Entry) { e.CatchUp, e.Options = 2, []jobs.Option{jobs.Unique("k")} },
	} {
		e := daily("s")
		spoil(&e)
		if err := a.Schedules.PutTx(t.Context(), tx, e); !errors.Is(err, jobs.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q in: %v", want, err)
		}
	}
	must(t, tx.Commit())
	for _, err := range []error{a.Schedules.Put(t.Context(), daily("declared")), a.Schedules.Delete(t.Context(), "declared")} {
		if !errors.Is(err, jobs.ErrConflict) {
			t.Error("a declared name:", err)
		}
	}
}

// putMany puts daily schedules of the type "t", whose queue no worker serves.
func putMany(t testing.TB, a *apptest.App, n int) {
	must(t, postgres.InTx(t.Context(), a.DB, func(tx *sqlx.Tx) error {
		for i := range n {
			e := daily(fmt.Sprint("tenant:", i))
			e.Options = []jobs.Option{jobs.Queue("unserved")}
			if err := a.Schedules.PutTx(t.Context(), tx, e); err != nil {
				return err
			}
		}
		return nil
	}))
}

func count(t testing.TB, a *apptest.App, query string) (n int) {
	t.Helper()
	must(t, a.DB.Get(&n, "SELECT "+query))
	return n
}

func TestManyThatAreDueFireOnceAndInBatches(t *testing.T) {
	t.Parallel()
	const schedules = 1100
	var l ledger
	a := startIn2100(t, l.setup())
	putMany(t, a, schedules)
	a.Drain()
	a.Advance(day)

	// The workers all reach for their first batches at once.
	gate := begin(t, a)
	gate.MustExec("LOCK lastcall_stored_schedules IN EXCLUSIVE MODE")
	var workers []*apptest.App
	for range 3 {
		workers = append(workers, apptest.StartOn(t, a.Config, l.setup()))
	}
	apptest.Eventually(t, "all wait to lock schedules", func() bool {
		return count(t, a, `count(*) FROM pg_stat_activity
			WHERE datname = current_database() AND wait_event = 'relation' AND query LIKE '%SKIP LOCKED%'`) == 3
	})
	must(t, gate.Commit())
	apptest.Eventually(t, "all have fired", func() bool {
		return count(t, a, "count(*) FROM lastcall_stored_schedules WHERE next_tick < '2100-01-03Z'") == 0
	})
	for _, w := range workers {
		w.Drain()
	}
	submitted := count(t, a, "count(*) FROM lastcall_jobs")
	fired := count(t, a, "count(DISTINCT payload::text) FROM lastcall_jobs")
	if submitted != schedules || fired != schedules {
		t.Errorf("%d jobs of %d schedules", submitted, fired)
	}
	const full, shared = 2, 3 // the workers may split what is left after the full batches
	if batches := count(t, a, "count(DISTINCT xmin::text) FROM lastcall_jobs"); batches > full+shared {
		t.Error("batches:", batches)
	}
}

func adminPage(t *testing.T, a *apptest.App, path string) string {
	t.Helper()
	response, err := http.Get(a.AdminURL + path)
	must(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(t, err)
	return string(text)
}

func TestAStuckScheduleHoldsUpNoOtherAndIsNotSilent(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	var l ledger
	withBothTypes := func(a *app.App) error {
		jobs.Define(a.Jobs, "gone", l.note)
		return l.setup()(a)
	}
	a := startIn2100(t, withBothTypes)
	for _, name := range []string{"first", "type", "zone", "conflict", "key", "row", "shadowed", "last"} {
		e := daily(name)
		e.Options = []jobs.Option{jobs.Unique(name)}
		if name == "type" {
			e.Type = "gone"
		}
		must(t, a.Schedules.Put(ctx, e))
	}
	a.DB.MustExec("UPDATE lastcall_stored_schedules SET zone = 'Mars/Olympus' WHERE name = 'zone'") // as a newer build might
	never := jobs.RunAt(time.Now().AddDate(200, 0, 0))
	rival, err := a.Jobs.Submit(ctx, "gone", "", jobs.Unique("conflict"), never)
	must(t, err)
	a.Drain()
	a.Advance(day)

	cfg := a.Config
	cfg.Services = []string{"api"}
	api := apptest.StartOn(t, cfg, withBothTypes)
	tx := begin(t, api)
	_, err = api.Jobs.SubmitTx(ctx, tx, "t", "", jobs.Unique("key"))
	must(t, err)
	must(t, api.Schedules.DeleteTx(ctx, tx, "row"))

	a = apptest.StartOn(t, a.Config, l.setup(daily("shadowed")))
	apptest.Eventually(t, "the sound ones have run, and the log tells of the others", func() bool {
		return l.of("first", "2") == "2" && l.of("last", "2") == "2" &&
			strings.Contains(a.Log(), "schedule cannot fire") && strings.Contains(a.Log(), "its schedules wait for a worker")
	})
	dashboard := adminPage(t, a, "/")
	for name, want := range map[string]string{
		"type": "no worker that has its type", "zone": "unknown time zone", "conflict": "waits with this unique key",
		"key": "a transaction holds it", "row": "a transaction holds it", "shadowed": "the program declares",
	} {
		s, err := a.Schedules.Get(ctx, name)
		if err != nil || !strings.Contains(s.Problem, want) || !strings.Contains(dashboard, want) {
			t.Errorf("%s: want %q on the dashboard, and in: %q, %v", name, want, s.Problem, err)
		}
	}
	if !strings.Contains(adminPage(t, a, "/metrics"), "lastcall_schedules_stuck 6\n") {
		t.Error("the metric does not count them")
	}

	// Once its cause is gone, each fires the tick that it had kept.
	must(t, tx.Rollback())
	a.DB.MustExec("UPDATE lastcall_stored_schedules SET zone = '' WHERE name = 'zone'")
	_, err = a.Jobs.Cancel(ctx, rival.ID)
	must(t, err)
	a.Drain()
	apptest.StartOn(t, a.Config, withBothTypes).Advance(time.Hour)
	for _, name := range []string{"first", "type", "zone", "conflict", "key", "row", "shadowed", "last"} {
		l.expect(t, name, "2", "2")
	}
	if s, err := api.Schedules.Get(ctx, "zone"); err != nil || s.Problem != "" {
		t.Error(s.Problem, err)
	}
}
