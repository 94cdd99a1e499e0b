package jobsource

import (
	"context"
	"strconv"
	"time"

	"github.com/hibiken/asynq"

	"github.com/lastcall/lastcall/infra/wait"
	"github.com/lastcall/lastcall/services/internal/executor"
	"github.com/lastcall/lastcall/services/internal/jobstore"
)

// A run is one claim, from when it is made until its outcome is stored.
type run struct {
	lane    jobstore.Lane // none if it never started
	started bool
	isChild bool
	cancel  context.CancelCauseFunc // nil once it has ended

	result  executor.Result
	outcome jobstore.Outcome
	alone   bool             // its outcome is sent with no other
	stored  executor.Outcome // what stands in Postgres
}

// startAll runs the jobs of a trade. It gives back those that should not start
// after all, as things may have changed during the round trip.
func (t *trader) startAll(claims []*jobstore.Claim) (started []jobstore.Ref) {
	slotsKept := t.share.Keep(len(claims))
	paused := t.pauses.known()
	t.mu.Lock()
	defer t.mu.Unlock()
	mayStart := !t.stopped && time.Since(t.vouchedAt) < claimsHold
	for i, c := range claims {
		switch {
		case i >= slotsKept || !t.share.Admit(c.Queue):
			t.giveBack(c.Ref)
		case !mayStart || paused[c.Queue] || c.Suspect && !t.share.Isolate():
			t.giveBack(c.Ref)
			t.share.Release(c.Queue)
		default:
			t.start(c)
			started = append(started, c.Ref)
		}
	}
	return started
}

func (t *trader) giveBack(claim jobstore.Ref) {
	r := &run{outcome: jobstore.Outcome{Ref: claim, Verdict: jobstore.Unstarted}}
	t.runs[claim] = r
	t.ended = append(t.ended, r)
}

func (t *trader) start(c *jobstore.Claim) {
	ctx, cancel := context.WithCancelCause(t.Store.WithClaim(t.base, c))
	r := &run{lane: c.Lane, started: true, isChild: c.IsChild, cancel: cancel}
	t.runs[c.Ref] = r
	t.Store.InHand().Add(1)
	t.starting.Add(1)
	go func() {
		executor.GrowStack(0)
		t.starting.Done()
		defer cancel(nil)
		task := asynq.NewTaskWithHeaders(c.Type, c.Payload, c.Headers)
		c.Payload = nil // the claim outlives the handler
		t.executor.Execute(ctx, executor.Work{
			Info: executor.Info{
				ID:          c.ID,
				Type:        c.Type,
				Queue:       c.Queue,
				IsJob:       true,
				Attempt:     c.Attempt,
				MaxAttempts: c.MaxAttempts,
				Last:        c.Attempt >= c.MaxAttempts,
			},
			LogID:   "job:" + c.ID + ":" + strconv.FormatInt(c.Number, 10),
			Task:    task,
			Timeout: c.Timeout,
			Cancel:  cancel,
			End:     func(result executor.Result) { t.end(r, c, result) },
			Release: func() { t.release(c) },
		})
	}()
}

func (t *trader) end(r *run, c *jobstore.Claim, result executor.Result) {
	if reason := c.Left(); reason != nil { // the handler may have swallowed it
		result.Err = reason
	}
	c.EndProgress(!result.Interrupted) // a drain that has run out of time has none for this
	r.result = result
	r.outcome = t.outcomeOf(c, result)
	t.mu.Lock()
	defer t.mu.Unlock()
	r.cancel = nil
	t.ended = append(t.ended, r)
	wait.Wake(t.share.Wake)
}

func (t *trader) release(c *jobstore.Claim) {
	if c.Suspect {
		t.share.EndIsolation()
	}
	t.share.Release(c.Queue)
}

func (t *trader) outcomeOf(c *jobstore.Claim, result executor.Result) jobstore.Outcome {
	switch result.Outcome() {
	case executor.Completed:
		return c.Outcome(jobstore.Complete, nil)
	case executor.Failed:
		return c.Outcome(jobstore.Fail, result.Err)
	case executor.Cancelled:
		return c.Outcome(jobstore.Cancel, result.Err)
	case executor.WillRetry:
		outcome := c.Outcome(jobstore.Retry, result.Err)
		outcome.Delay = t.executor.RetryDelay(c.Type, c.Attempt, result.Err)
		return outcome
	case executor.Parked:
		return c.Outcome(jobstore.Parked, nil)
	case executor.Snoozed:
		outcome := c.Outcome(jobstore.Snoozed, nil)
		outcome.Delay = result.Snooze()
		return outcome
	}
	if result.Interrupted || t.executor.IsDraining() {
		return c.Outcome(jobstore.Interrupted, nil)
	}
	outcome := c.Outcome(jobstore.Yielded, nil)
	outcome.Delay = restAfterYield(result.Took(), c.HasProgressed())
	return outcome
}

// restAfterYield keeps a job that yields at once from spinning.
func restAfterYield(took time.Duration, progressed bool) time.Duration {
	if took < executor.ShortRest && !progressed {
		return executor.IdleRest
	}
	return max(executor.ShortRest-took, 0)
}
