package jobsource

import (
	"context"
	"time"

	"github.com/lastcall/lastcall/infra/wait"
)

const (
	// A tally is followed by a rest of so many times its length, up to maxTallyRest.
	// So children that end in a stream are counted many at a time.
	tallyRest    = 10
	maxTallyRest = surveyEvery

	// tidyAfterChanges is so many dead rows, which each tally would read until autovacuum came.
	tidyAfterChanges = 50_000
)

// tallyLoop wakes parents, and cancels the children of cancelled ones. It runs when this worker
// has stored the outcome of a child or has parked a parent, and when a survey finds something left.
func (s *Source) tallyLoop(ctx context.Context) {
	untidied := 0
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.tallyNow:
		}
		s.cancelChildren()

		began := time.Now()
		untidied += s.tally()
		rest := min(tallyRest*time.Since(began), maxTallyRest)
		if untidied >= tidyAfterChanges {
			untidied = 0
			s.tidyChanges()
		}
		wait.For(ctx, rest)
	}
}

// cancelChildren goes on for a while only, as other parents wait for the tally.
func (s *Source) cancelChildren() {
	ctx, cancel := s.callContext(surveyTimeout)
	defer cancel()
	for began := time.Now(); time.Since(began) < surveyEvery; {
		more, err := s.Store.CancelChildren(ctx)
		if !s.succeeded(err) || !more {
			return
		}
	}
	wait.Wake(s.tallyNow)
}

func (s *Source) tally() (changes int) {
	ctx, cancel := s.callContext(surveyTimeout)
	defer cancel()
	tally, err := s.Store.Tally(ctx)
	if !s.succeeded(err) {
		return 0
	}
	if tally.Busy {
		wait.Wake(s.tallyNow)
	}
	if tally.Woken > 0 {
		wait.Wake(s.surveyNow) // no announcement passes through PgBouncer
	}
	return tally.Changes
}

func (s *Source) tidyChanges() {
	ctx, cancel := s.callContext(surveyTimeout)
	defer cancel()
	_ = s.Store.TidyChanges(ctx) // it is only for speed
}

// succeeded reports an error, unless the source is closing. A survey finds what the call has left.
func (s *Source) succeeded(err error) bool { return s.running.Err() == nil && s.outage.Note(err) }
