package apptest

import (
	"context"
	"time"

	"github.com/lastcall/lastcall/infra/postgres"
	"github.com/lastcall/lastcall/services/internal/jobstore"
	"github.com/lastcall/lastcall/services/internal/ticker"
	"github.com/lastcall/lastcall/services/jobs"
)

// Advance moves time on by d, for every app on these servers. It stops at each moment at which a
// retry, a sleep, a delay, a rate or a tick comes due, and there waits as [App.WaitIdle] does.
// So a job that sleeps for an hour twice has ended when Advance(2*time.Hour) returns.
//
// After [App.Drain] it moves on in one step and runs nothing, as in a downtime.
//
// The real time goes on passing too. The program's time.Now and its timeouts do not move.
func (a *App) Advance(d time.Duration) {
	a.t.Helper()
	if d < 0 {
		a.t.Fatal("time cannot go back by ", -d)
	}
	left := roundUp(d)
	if a.stop == nil {
		a.jump(left)
		return
	}
	for {
		nextTick := a.fireTicks(left)
		idleAt := a.waitIdle()
		if left == 0 {
			return
		}
		step := a.untilDue(nextTick, idleAt, left)
		a.jump(step)
		left -= step
	}
}

// roundUp returns a duration that Postgres can hold.
func roundUp(d time.Duration) time.Duration {
	return (d + time.Microsecond - 1).Truncate(time.Microsecond)
}

// Now returns the time as schedules see it: the real time, plus all that [App.Advance] has added.
func (a *App) Now() time.Time {
	a.t.Helper()
	return a.clock().Now
}

// Fire submits the job that a schedule, declared or put, would submit at its next tick.
// Time does not move, and that tick still comes. NoOverlap does not apply.
func (a *App) Fire(name string) jobs.Job {
	a.t.Helper()
	job, err := a.ticker().Fire(context.Background(), name, a.Now())
	a.must(err)
	return jobs.Job(job)
}

func (a *App) ticker() *ticker.Ticker { return (*ticker.Ticker)(a.Schedules) }

func (a *App) clock() jobstore.Clock {
	a.t.Helper()
	clock, err := a.store.Clock(context.Background(), nil)
	a.must(err)
	return clock
}

// fireTicks returns when all that were due have fired, whichever app had them. It returns the
// time of the next, or of the end of the span.
func (a *App) fireTicks(span time.Duration) (next time.Time) {
	a.t.Helper()
	now := a.Now()
	Eventually(a.t, "the ticks that are due have fired", func() bool {
		err := a.ticker().FireDue(context.Background(), now)
		if err == nil {
			next, err = a.ticker().NextDue(context.Background(), now.Add(span).Add(patience))
		}
		if !postgres.IsOutage(err) { // a slow machine may outlast a firing's time limit
			a.must(err)
		}
		return err == nil && next.After(now)
	})
	return next
}

// untilDue returns how far time can move, up to most, and pass nothing by. That is zero
// if something has come due in real time since the app was seen idle.
func (a *App) untilDue(nextTick, idleAt time.Time, most time.Duration) time.Duration {
	a.t.Helper()
	ctx := context.Background()
	nextTick, err := a.ticker().NextDue(ctx, nextTick) // a handler may have put a schedule
	a.must(err)
	clock := a.clock()
	step, err := a.Queue.NextDue(ctx, clock.Ahead, min(max(nextTick.Sub(clock.Now), 0), most))
	a.must(err)
	step, err = a.store.NextDue(ctx, idleAt, roundUp(step))
	a.must(err)
	if busy, _ := a.look(); busy { // a rate has just let a job through, which is no longer due at any time
		return 0
	}
	return step
}

// jump moves both servers before work on either can start. Else what that work
// submits to the other would be moved too.
func (a *App) jump(step time.Duration) {
	a.t.Helper()
	if step == 0 {
		return
	}
	ahead := a.clock().Ahead
	ctx := context.Background()
	a.must(a.store.Advance(ctx, step, func() error { return a.Queue.Advance(ctx, ahead, step) }))
	a.must(a.Queue.ForwardDue(ctx, ahead+step))
}
