package jobsource

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/lastcall/lastcall/infra/wait"
	"github.com/lastcall/lastcall/services/internal/executor"
	"github.com/lastcall/lastcall/services/internal/jobstore"
)

// All of these count from the sending of the last beat that Postgres confirmed.
const (
	beatEvery = 2 * time.Second

	// claimsFresh is how long the worker claims new jobs. One that has lost
	// Postgres leaves them to the others.
	claimsFresh = 5 * time.Second

	// claimsHold is how long its runs go on. Their contexts end well before
	// another worker may take their jobs, so that none runs twice at once.
	claimsHold = jobstore.DeadAfter - 5*time.Second
)

// errLapsing is the cause of a context that ended for that reason.
var errLapsing = fmt.Errorf("%w, as Postgres has been away for %v: %w", jobstore.ErrLost, claimsHold, executor.ErrYield)

func (s *Source) beatLoop(ctx context.Context) {
	for rest := beatEvery; wait.For(ctx, rest); {
		rest = beatEvery
		if !s.beat(ctx) {
			rest = 2 * retryEvery
		}
	}
}

// beat vouches for the claims, and ends the runs whose job is no longer theirs.
func (s *Source) beat(ctx context.Context) bool {
	var held []jobstore.Ref
	s.mu.Lock()
	for claim, r := range s.allRuns {
		if r.cancel != nil {
			held = append(held, claim)
		}
	}
	s.mu.Unlock()

	sent := time.Now()
	lost, err := s.worker.Beat(ctx, held)
	s.mu.Lock()
	if err != nil {
		s.loseContact()
		s.contact, s.loseContact = context.WithCancel(s.running)
	} else {
		s.vouchedAt = sent
		s.lapse.Reset(time.Until(sent.Add(claimsHold)))
		s.wakeTraders()
	}
	for _, claim := range lost {
		r := cmp.Or(s.plain.runs[claim], s.keyed.runs[claim])
		if r != nil && r.cancel != nil {
			r.cancel(jobstore.ErrLost)
		}
	}
	s.mu.Unlock()
	if ctx.Err() == nil {
		go s.outage.Note(err) // the next beat must not wait for the log's reader
	}
	return err == nil
}

// interruptAll ends every run, at no attempt's cost.
func (s *Source) interruptAll() {
	interrupted := 0
	s.mu.Lock()
	for _, r := range s.allRuns {
		if r.cancel != nil {
			r.cancel(errLapsing)
			interrupted++
		}
	}
	s.mu.Unlock()
	if interrupted > 0 {
		s.executor.Log.Warn("interrupting jobs, as Postgres is away and other workers may take them", "jobs", interrupted)
	}
}
