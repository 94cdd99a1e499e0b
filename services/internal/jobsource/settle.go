package jobsource

import (
	"context"
	"time"

	"github.com/lastcall/lastcall/infra/wait"
	"github.com/lastcall/lastcall/services/internal/executor"
	"github.com/lastcall/lastcall/services/internal/jobstore"
)

// settle takes the answer to the outcomes that a trade has sent.
func (t *trader) settle(ctx context.Context, sent []*run, states map[string]jobstore.State) {
	var done, locked []*run
	t.mu.Lock()
	for _, r := range sent {
		asked := jobstore.State{Status: r.outcome.Verdict.Status(), Number: r.outcome.Number}
		state := asked
		if states != nil {
			state = states[r.outcome.ID]
		}
		if state.Status == jobstore.Running && state.Number == asked.Number {
			locked = append(locked, r)
			continue
		}
		delete(t.runs, r.outcome.Ref)
		if state.Status == jobstore.Pending && !t.keyed {
			wait.Wake(t.surveyNow) // it may be behind the cursor, or due soon
		}
		if r.isChild || r.outcome.Verdict == jobstore.Parked {
			wait.Wake(t.tallyNow)
		}
		if r.started {
			r.stored = storedOutcome(r, state)
			done = append(done, r)
		}
	}
	t.mu.Unlock()

	if len(locked) > 0 { // by another transaction, which must hold up nothing else
		time.AfterFunc(retryEvery/4, func() {
			t.sendAgain(locked, false)
			wait.Wake(t.share.Wake)
		})
	}
	if len(done) > 0 {
		select {
		case t.stored <- done:
		case <-ctx.Done():
		}
	}
}

// storedOutcome tells what stands in Postgres. The handler's own transaction, a
// cancellation or another worker may have come before the run's outcome.
func storedOutcome(r *run, state jobstore.State) executor.Outcome {
	switch {
	case state.Number != r.outcome.Number:
		return executor.Lost
	case state.Status == jobstore.Completed:
		return executor.Completed
	case state.Status == jobstore.Cancelled:
		return executor.Cancelled
	case state.Status == jobstore.Failed:
		return executor.Failed
	case r.outcome.Verdict == jobstore.Retry:
		return executor.WillRetry
	}
	return executor.HandedBack
}

// reportLoop ends after the traders, and only then is the source settled.
func (s *Source) reportLoop() {
	defer close(s.settled)
	for runs := range s.stored {
		for _, r := range runs {
			r.result.Report(r.stored)
		}
		s.Store.InHand().Add(-int64(len(runs)))
	}
}
