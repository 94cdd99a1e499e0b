package apptest_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/services/jobs"
	"github.com/lastcall/lastcall/services/scheduler"
)

// A tally counts runs by their payloads.
type tally struct {
	mu   sync.Mutex
	runs map[string]int
}

func (c *tally) add(_ context.Context, name string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.runs == nil {
		c.runs = map[string]int{}
	}
	c.runs[name]++
	return nil
}

func (c *tally) expect(t *testing.T, want map[string]int) {
	t.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	if !maps.Equal(c.runs, want) {
		t.Errorf("runs: %v, want %v", c.runs, want)
	}
}

func succeeds[T any](_ T, err error) func(testing.TB) {
	return func(t testing.TB) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
}

func TestAdvanceBringsOnWhatIsDueAndNothingElse(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	var c tally
	a := apptest.Start(t, func(a *app.App) error {
		jobs.Define(a.Jobs, "once", c.add)
		jobs.Define(a.Jobs, "failing", func(ctx context.Context, name string) error {
			return errors.Join(c.add(ctx, name), errors.New("it failed"))
		}, jobs.Backoff(func(int) time.Duration { return time.Hour }))
		jobs.Define(a.Jobs, "relay", func(ctx context.Context, name string) error {
			_, err := a.Jobs.Submit(ctx, "once", name, jobs.RunAt(time.Now().Add(time.Hour)))
			return err
		})
		return nil
	})
	later := jobs.RunAt(time.Now().Add(2 * time.Hour))
	succeeds(a.Jobs.Submit(ctx, "once", "delayed job", later))(t)
	succeeds(a.Jobs.Submit(ctx, "once", "in order", later, jobs.InOrder("k")))(t)
	succeeds(a.Jobs.Submit(ctx, "once", "in order", jobs.InOrder("k")))(t)
	succeeds(a.Jobs.Submit(ctx, "failing", "job"))(t)
	succeeds(a.Jobs.Submit(ctx, "failing", "keyed job", jobs.Tenant("acme")))(t)
	for range 9 {
		succeeds(a.Jobs.Submit(ctx, "once", "rated", jobs.Rate("r", 2, time.Hour)))(t)
	}
	succeeds(a.Queue.Enqueue(ctx, "once", "delayed task", asynq.ProcessIn(2*time.Hour)))(t)
	succeeds(a.Queue.Enqueue(ctx, "failing", "task"))(t)
	succeeds(a.Queue.Enqueue(ctx, "relay", "relayed", asynq.ProcessIn(time.Hour)))(t)
	lockedForAnHour := func() error {
		_, err := a.Queue.Enqueue(ctx, "once", "unique", asynq.ProcessIn(99*time.Hour), asynq.Unique(time.Hour))
		return err
	}
	succeeds(0, lockedForAnHour())(t)

	a.Advance(90*time.Minute + 700*time.Millisecond)
	c.expect(t, map[string]int{"job": 2, "keyed job": 2, "task": 2, "rated": 4})
	a.Advance(90*time.Minute - 700*time.Millisecond) // to the very moment of the third retries
	c.expect(t, map[string]int{
		"job": 4, "keyed job": 4, "task": 4, "rated": 8, "delayed job": 1, "delayed task": 1, "in order": 2, "relayed": 1,
	})

	a.Drain()
	a.Advance(96*time.Hour + 30*time.Minute) // asynq counts the lock from the task's time
	if err := lockedForAnHour(); !errors.Is(err, asynq.ErrDuplicateTask) {
		t.Error("within the hour:", err)
	}
	a.Advance(time.Hour)
	succeeds(0, lockedForAnHour())(t)
}

func napper(c *tally) app.Setup {
	return func(a *app.App) error {
		jobs.Define(a.Jobs, "nap", func(ctx context.Context, naps int) error {
			for i := range naps {
				if err := jobs.Sleep(ctx, fmt.Sprint("nap ", i), 24*time.Hour); err != nil {
					return err
				}
			}
			return c.add(ctx, fmt.Sprint(naps, " days"))
		})
		return nil
	}
}

func TestAdvanceEndsSleepsOneAfterAnother(t *testing.T) {
	t.Parallel()
	var c tally
	a := apptest.Start(t, napper(&c))
	for naps := 1; naps <= 4; naps++ {
		succeeds(a.Jobs.Submit(t.Context(), "nap", naps))(t)
	}
	a.Advance(23 * time.Hour)
	c.expect(t, nil)
	a.Advance(49 * time.Hour)
	c.expect(t, map[string]int{"1 days": 1, "2 days": 1, "3 days": 1})
}

// Each turn is a job that sleeps for a day so many times, from its submission to its end.
func BenchmarkAdvance(b *testing.B) {
	for _, naps := range []int{1, 2, 10} {
		b.Run(fmt.Sprint(naps), func(b *testing.B) {
			a := apptest.Start(b, napper(&tally{}))
			for b.Loop() {
				succeeds(a.Jobs.Submit(b.Context(), "nap", naps))(b)
				a.Advance(time.Duration(naps) * 24 * time.Hour)
			}
		})
	}
}

// The retries come due in real time too, at any point of a step.
func TestAdvancePassesNoShortRetryBy(t *testing.T) {
	t.Parallel()
	var c tally
	a := apptest.Start(t, func(a *app.App) error {
		jobs.Define(a.Jobs, "t", func(ctx context.Context, name string) error {
			_, attempt := jobs.Current(ctx)
			return jobs.RetryAfter(c.add(ctx, name), time.Duration(2*attempt)*time.Millisecond)
		})
		return nil
	})
	succeeds(a.Jobs.Submit(t.Context(), "t", "job"))(t)
	a.Advance(time.Hour)
	c.expect(t, map[string]int{"job": 25})
}

func TestFireSubmitsTheJobOfTheNextTick(t *testing.T) {
	t.Parallel()
	var c tally
	yearly := scheduler.Entry{Spec: "0 9 1 1 *", Zone: "Asia/Tokyo", Type: "t", Payload: "declared"}
	a := apptest.Start(t, func(a *app.App) error {
		jobs.Define(a.Jobs, "t", func(ctx context.Context, name string) error {
			tick, ok := scheduler.Tick(ctx)
			return c.add(ctx, fmt.Sprintf("%s %s %t", name, tick.Format("Jan 2 15:04 MST"), ok))
		})
		a.Schedule(yearly)
		return nil
	})
	yearly.Name, yearly.Payload = "s", "stored"
	succeeds(0, a.Schedules.Put(t.Context(), yearly))(t)
	succeeds(a.Jobs.Submit(t.Context(), "t", "plain"))(t)
	a.Fire("t")
	a.Fire("s")
	a.WaitIdle()
	c.expect(t, map[string]int{"declared Jan 1 09:00 JST true": 1, "stored Jan 1 09:00 JST true": 1, "plain Jan 1 00:00 UTC false": 1})
}

func TestAdvanceWakesAParentOnlyThroughItsChildren(t *testing.T) {
	t.Parallel()
	var c tally
	a := apptest.Start(t, func(a *app.App) error {
		child := jobs.Define(a.Jobs, "child", func(ctx context.Context, _ int) error {
			return jobs.Sleep(ctx, "nap", time.Hour)
		})
		jobs.Define(a.Jobs, "parent", func(ctx context.Context, name string) error {
			if _, err := child.Gather(ctx, "children", []int{1, 2}); err != nil {
				return err
			}
			if err := jobs.Sleep(ctx, "nap", time.Hour); err != nil {
				return err
			}
			return c.add(ctx, name)
		})
		return nil
	})
	succeeds(a.Jobs.Submit(t.Context(), "parent", "parent"))(t)
	a.Advance(2 * time.Hour)
	c.expect(t, map[string]int{"parent": 1})
}
