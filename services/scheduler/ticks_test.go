package scheduler_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/services/jobs"
	"github.com/lastcall/lastcall/services/scheduler"
)

const day = 24 * time.Hour

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A ledger has the tick of each run of the type "t", by its payload.
type ledger struct {
	mu    sync.Mutex
	ticks map[string][]time.Time
}

func (l *ledger) note(ctx context.Context, name string) error {
	tick, ok := scheduler.Tick(ctx)
	if !ok {
		return errors.New("it has no tick")
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ticks == nil {
		l.ticks = map[string][]time.Time{}
	}
	l.ticks[name] = append(l.ticks[name], tick)
	return nil
}

func (l *ledger) setup(declared ...scheduler.Entry) app.Setup {
	return func(a *app.App) error {
		jobs.Define(a.Jobs, "t", l.note)
		for _, e := range declared {
			a.Schedule(e)
		}
		return nil
	}
}

// of returns the ticks of a payload in order, as text.
func (l *ledger) of(name, layout string) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	var texts []string
	for _, tick := range slices.SortedFunc(slices.Values(l.ticks[name]), time.Time.Compare) {
		texts = append(texts, tick.Format(layout))
	}
	return strings.Join(texts, ", ")
}

func (l *ledger) expect(t *testing.T, name, layout, want string) {
	t.Helper()
	if got := l.of(name, layout); got != want {
		t.Errorf("the ticks of %s are %q, want %q", name, got, want)
	}
}

// startIn2100 starts an app on servers whose time is noon UTC on 1 January 2100, far from any tick.
func startIn2100(t testing.TB, setup app.Setup) *apptest.App {
	t.Helper()
	first := apptest.Start(t, func(*app.App) error { return nil })
	first.Advance(time.Date(2100, 1, 1, 12, 0, 0, 0, time.UTC).Sub(first.Now()))
	first.Drain()
	a := apptest.StartOn(t, first.Config, setup)
	a.Advance(0) // its schedules have begun
	return a
}

func daily(name string) scheduler.Entry {
	return scheduler.Entry{Name: name, Spec: "@daily", Type: "t", Payload: name}
}

func TestAJobThatIsCaughtUpKnowsItsTick(t *testing.T) {
	t.Parallel()
	late := func(name string, catchUp int) scheduler.Entry {
		e := daily(name)
		e.Spec, e.Zone, e.CatchUp = "59 23 * * *", "America/New_York", catchUp
		return e
	}
	var l ledger
	setup := l.setup(late("declared 0", 0), late("declared 3", 3), late("declared 9", 9))
	a := startIn2100(t, setup)
	for _, e := range []scheduler.Entry{late("stored 0", 0), late("stored 3", 3), late("stored 9", 9)} {
		must(t, a.Schedules.Put(t.Context(), e))
	}
	a.Drain()
	a.Advance(5 * day) // to the morning of the 6th

	a = apptest.StartOn(t, a.Config, setup)
	a.Advance(0)
	for _, kind := range []string{"declared", "stored"} {
		l.expect(t, kind+" 0", "Jan 2 15:04 MST", "Jan 5 23:59 EST")
		l.expect(t, kind+" 3", "2", "3, 4, 5")
		l.expect(t, kind+" 9", "2", "1, 2, 3, 4, 5")
		if zone := l.ticks[kind+" 0"][0].Location().String(); zone != "America/New_York" {
			t.Error("the zone is", zone)
		}
	}
	apptest.Eventually(t, "both that dropped ticks say so", func() bool {
		return strings.Count(a.Log(), "missed ticks dropped") == 2
	})
}

func TestNoOverlapSkipsTicksUntilTheLastJobHasEnded(t *testing.T) {
	t.Parallel()
	alone := func(name string) scheduler.Entry {
		e := daily(name)
		e.NoOverlap, e.Options = true, []jobs.Option{jobs.MaxAttempts(2)}
		return e
	}
	var l ledger
	a := startIn2100(t, func(a *app.App) error {
		jobs.Define(a.Jobs, "t", func(ctx context.Context, name string) error {
			if _, attempt := jobs.Current(ctx); attempt == 1 {
				return jobs.RetryAfter(nil, 2*day+time.Hour)
			}
			return l.note(ctx, name)
		})
		a.Schedule(alone("declared"))
		return nil
	})
	overlapping := alone("overlapping")
	overlapping.NoOverlap = false
	must(t, a.Schedules.Put(t.Context(), overlapping))
	must(t, a.Schedules.Put(t.Context(), alone("stored")))
	a.Advance(6 * day)
	l.expect(t, "declared", "2", "2, 5")
	l.expect(t, "stored", "2", "2, 5")
	l.expect(t, "overlapping", "2", "2, 3, 4, 5")
}
