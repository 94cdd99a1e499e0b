package app_test

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/supervisor"
)

// Overlap under kills and outages is tested on real processes, in test/.

func withSingleton(child supervisor.Child) app.Setup {
	child.Name = "only"
	return func(a *app.App) error {
		a.Singleton(child)
		return nil
	}
}

func untilStopped(ctx context.Context, ready func()) error {
	ready()
	<-ctx.Done()
	return ctx.Err()
}

func awaitLogged(t *testing.T, a *apptest.App, text string, times int) {
	t.Helper()
	apptest.Eventually(t, text, func() bool { return strings.Count(a.Log(), text) >= times })
}

// stealLease does what another replica would after the lease had expired.
func stealLease(a *apptest.App) {
	a.DB.MustExec("UPDATE lastcall_singletons SET holder = 'another', expires_at = now() + interval '1 hour'")
}

func TestASingletonThatLosesItsLeaseStandsByAndStartsAgain(t *testing.T) {
	t.Parallel()
	causes := make(chan error, 2)
	service := supervisor.Func(func(ctx context.Context, _ func()) error {
		<-ctx.Done()
		if strings.Contains(context.Cause(ctx).Error(), "lease is lost") {
			<-supervisor.Work(ctx).Done()
			causes <- context.Cause(supervisor.Work(ctx))
			return errors.New("a query was cut")
		}
		causes <- supervisor.Work(ctx).Err()
		return nil
	})
	a := apptest.Start(t, withSingleton(supervisor.Child{Service: service, StopTimeout: time.Minute}))
	awaitLogged(t, a, "singleton active", 1)
	stealLease(a)
	awaitLogged(t, a, "singleton on standby", 1)
	if cause := <-causes; !errors.Is(cause, supervisor.ErrStopTimeout) || !strings.Contains(a.Log(), "a query was cut") {
		t.Error("its Work ended with", cause)
	}

	a.DB.MustExec("UPDATE lastcall_singletons SET expires_at = now()")
	awaitLogged(t, a, "singleton active", 2)
	if err := errors.Join(a.Drain().Err, <-causes); err != nil {
		t.Error("the second run did not get a drain of its own:", err)
	}
}

func TestASingletonThatWillNotStopFailsItsAppAndNotTheTestBinary(t *testing.T) {
	t.Parallel()
	deaf := supervisor.Func(func(context.Context, func()) error {
		<-t.Context().Done()
		return nil
	})
	a := apptest.Start(t, withSingleton(supervisor.Child{Service: deaf}))
	awaitLogged(t, a, "singleton active", 1)
	stealLease(a)
	awaitLogged(t, a, "shutdown complete", 1)
	if err := a.Drain().Err; !errors.Is(err, supervisor.ErrAbandoned) {
		t.Error("it ended with", err)
	}
	time.Sleep(supervisor.AbandonAfter) // a real process would have exited by now
}

func TestASingletonsStartTimeoutCountsFromItsStart(t *testing.T) {
	t.Parallel()
	const limit = time.Second
	first := apptest.Start(t, withSingleton(supervisor.Child{Service: supervisor.Func(untilStopped), StartTimeout: limit}))
	awaitLogged(t, first, "singleton active", 1)
	neverReady := supervisor.Func(func(ctx context.Context, _ func()) error { return untilStopped(ctx, func() {}) })
	second := apptest.StartOn(t, first.Config, withSingleton(supervisor.Child{Service: neverReady, StartTimeout: limit}))

	time.Sleep(2 * limit)
	if status, _ := second.Do("GET /readyz", ""); status != 200 {
		t.Error("the standby's readiness is", status)
	}
	if err := first.Drain().Err; err != nil {
		t.Error(err)
	}
	awaitLogged(t, second, "shutdown complete", 1)
	if err := second.Drain().Err; !errors.Is(err, supervisor.ErrStartTimeout) {
		t.Error("the second ended with", err)
	}
}

func TestASingletonThatFailsIsRestartedAndThenGivesWay(t *testing.T) {
	t.Parallel()
	var runs atomic.Int32
	broken := supervisor.Func(func(ctx context.Context, _ func()) error {
		switch runs.Add(1) {
		case 1:
			return nil
		case 2:
			supervisor.Fail(ctx, errors.New("broken"))
			return untilStopped(ctx, func() {})
		}
		panic("broken for good")
	})
	a := apptest.Start(t, withSingleton(supervisor.Child{Service: broken, Restart: supervisor.Restart{Max: 2}}))
	awaitLogged(t, a, "shutdown complete", 1)
	err := a.Drain().Err
	if err == nil || !strings.HasPrefix(err.Error(), "app/only: gave up after 2 restarts: panic: broken for good") {
		t.Error("it ended with", err)
	}
	var leases int
	if err := a.DB.Get(&leases, "SELECT count(*) FROM lastcall_singletons"); err != nil || leases != 0 {
		t.Error("leases left:", leases, err)
	}
}

func TestADrainWithTimeLeftWaitsForASlowRelease(t *testing.T) {
	t.Parallel()
	a := apptest.Start(t, withSingleton(supervisor.Child{Service: supervisor.Func(untilStopped)}))
	awaitLogged(t, a, "singleton active", 1)
	a.DB.MustExec(`
		CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.6); RETURN OLD; END';
		CREATE TRIGGER dawdle BEFORE DELETE ON lastcall_singletons FOR EACH ROW EXECUTE FUNCTION dawdle()`)
	err := a.Drain().Err
	var leases int
	if err = errors.Join(err, a.DB.Get(&leases, "SELECT count(*) FROM lastcall_singletons")); err != nil || leases != 0 {
		t.Error("leases left:", leases, err)
	}
}

func TestASingletonThatMayFinishRunsOnceInEachReplica(t *testing.T) {
	t.Parallel()
	finish := make(chan struct{})
	var runs atomic.Int32
	setup := withSingleton(supervisor.Child{MayFinish: true, Service: supervisor.Func(func(context.Context, func()) error {
		runs.Add(1)
		<-finish
		return nil
	})})
	first := apptest.Start(t, setup)
	awaitLogged(t, first, "singleton active", 1)
	second := apptest.StartOn(t, first.Config, setup)
	awaitLogged(t, second, "singleton on standby", 1)
	close(finish)
	apptest.Eventually(t, "the second has run", func() bool { return runs.Load() == 2 })
	if strings.Count(first.Log(), "singleton active") != 1 {
		t.Error("the first ran again")
	}
}

func TestASingletonMayBeASupervisor(t *testing.T) {
	t.Parallel()
	events := make(chan string, 8)
	part := func(name string) supervisor.Child {
		return supervisor.Child{Name: name, StopTimeout: 20 * time.Second, Service: supervisor.Func(
			func(ctx context.Context, ready func()) error {
				events <- "+" + name
				defer func() { events <- "-" + name }()
				return untilStopped(ctx, ready)
			})}
	}
	a := apptest.Start(t, withSingleton(supervisor.Child{Service: supervisor.Sequence(part("a"), part("b"))}))
	order := <-events + <-events
	a.DB.MustExec("DELETE FROM lastcall_singletons")
	order += <-events + <-events + <-events + <-events
	report := a.Drain()
	order += <-events + <-events
	if report.Err != nil || order != "+a+b-b-a+a+b-b-a" {
		t.Error(order, report.Err)
	}
	budgets := map[string]time.Duration{}
	for _, s := range report.Services {
		budgets[s.Path] = s.Budget
	}
	if budgets["app/only"] != 40*time.Second || budgets["app/only/b"] != 20*time.Second {
		t.Error("the budgets are", budgets)
	}
}

func TestAReplicaThatSERVICESLeavesOutNeverAsksForTheLease(t *testing.T) {
	t.Parallel()
	setup := withSingleton(supervisor.Child{Service: supervisor.Func(untilStopped)})
	cfg := apptest.Servers(t)
	cfg.Services = []string{"api"}
	without := apptest.StartOn(t, cfg, setup)
	cfg.Services = []string{"only"}
	awaitLogged(t, apptest.StartOn(t, cfg, setup), "singleton active", 1)
	if strings.Contains(without.Log(), "singleton ") {
		t.Error("it took part")
	}
}

func TestAMistakeInASingletonStopsEvenAStandby(t *testing.T) {
	t.Parallel()
	service := supervisor.Func(untilStopped)
	active := apptest.Start(t, withSingleton(supervisor.Child{Service: service}))
	awaitLogged(t, active, "singleton active", 1)
	cfg := active.Config
	cfg.Services, cfg.AdminAddr = []string{"only"}, ""
	twin := supervisor.Child{Name: "twin", Service: service}
	for want, child := range map[string]supervisor.Child{
		"it needs a Service":     {},
		"a negative timeout":     {Service: service, StartTimeout: -1},
		"two children are named": {Service: supervisor.Group(twin, twin)},
	} {
		a, err := app.New(cfg, slog.New(slog.DiscardHandler), withSingleton(child))
		if err == nil {
			ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
			err = a.Run(ctx, app.Launch{Signals: make(chan os.Signal)}).Err
			cancel()
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q in: %v", want, err)
		}
	}
}
