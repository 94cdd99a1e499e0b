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
	started bool
	cancel  context.CancelCauseFunc // nil once it has ended

	result  executor.Result
	outcome jobstore.Outcome
	alone   bool             // its outcome is sent with no other
	stored  executor.Outcome // what stands in Postgres
}

// startAll runs the jobs of a trade. It gives back those that should not start
// after all, as things may have changed during the round trip.
func (s *Source) startAll(claims []*jobstore.Claim) {
	slotsKept := s.share.Keep(len(claims))
	paused := s.pauses.known()
	s.mu.Lock()
	defer s.mu.Unlock()
	mayStart := !s.stopped && time.Since(s.vouchedAt) < claimsHold
	for i, c := range claims {
		switch {
		case i >= slotsKept:
			s.giveBack(c.Ref)
		case !mayStart || paused[c.Queue] || c.Suspect && !s.share.Isolate():
			s.giveBack(c.Ref)
			s.share.Release()
		default:
			s.start(c)
		}
	}
}

func (s *Source) giveBack(claim jobstore.Ref) {
	r := &run{outcome: jobstore.Outcome{Ref: claim, Verdict: jobstore.Unstarted}}
	s.runs[claim] = r
	s.ended = append(s.ended, r)
}

func (s *Source) start(c *jobstore.Claim) {
	ctx, cancel := context.WithCancelCause(jobstore.WithClaim(s.base, c))
	r := &run{started: true, cancel: cancel}
	s.runs[c.Ref] = r
	s.Store.InHand().Add(1)
	s.starting.Add(1)
	go func() {
		executor.GrowStack(0)
		s.starting.Done()
		defer cancel(nil)
		task := asynq.NewTaskWithHeaders(c.Type, c.Payload, c.Headers)
		c.Payload = nil // the claim outlives the handler
		s.executor.Execute(ctx, executor.Work{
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
			End:     func(result executor.Result) { s.end(r, c, result) },
			Release: func() { s.release(c) },
		})
	}()
}

func (s *Source) end(r *run, c *jobstore.Claim, result executor.Result) {
	r.result = result
	r.outcome = s.outcomeOf(c, result)
	s.mu.Lock()
	defer s.mu.Unlock()
	r.cancel = nil
	s.ended = append(s.ended, r)
	wait.Wake(s.share.Wake)
}

func (s *Source) release(c *jobstore.Claim) {
	if c.Suspect {
		s.share.EndIsolation()
	}
	s.share.Release()
}

func (s *Source) outcomeOf(c *jobstore.Claim, result executor.Result) jobstore.Outcome {
	switch result.Outcome() {
	case executor.Completed:
		return c.Outcome(jobstore.Complete, nil)
	case executor.Failed:
		return c.Outcome(jobstore.Fail, result.Err)
	case executor.Cancelled:
		return c.Outcome(jobstore.Cancel, result.Err)
	case executor.WillRetry:
		outcome := c.Outcome(jobstore.Retry, result.Err)
		outcome.Delay = executor.Backoff(c.Attempt - 1)
		return outcome
	}
	if result.Interrupted || s.executor.IsDraining() {
		return c.Outcome(jobstore.Interrupted, nil)
	}
	return c.Outcome(jobstore.Yielded, nil)
}
