package jobstore

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

var retrySeenSQL, cancelSeenSQL = statementOn("retry", "which_seen"), statementOn("cancel", "which_seen")

// A Verb is what an operator does to a job.
type Verb string

// The verbs.
const (
	VerbRetry  Verb = "retry"
	VerbCancel Verb = "cancel"
)

// Fits reports whether it is of any use to do this to a job in that state.
func (v Verb) Fits(state JobState) bool {
	switch state {
	case StateFailed, StateScheduled, StateRetrying, StatePending:
		return v == VerbRetry || v == VerbCancel
	case StateCancelled:
		return v == VerbRetry
	case StateWaiting, StateRunning:
		return v == VerbCancel
	}
	return false
}

// A sighting is how a job stood when an operator saw it. Its text is the Seen of a [Summary] or [Detail].
type sighting struct {
	state JobState
	claim *int64 // nil for any
}

func (s sighting) String() string { return fmt.Sprint(s.state, ".", *s.claim) }

func parseSighting(text string) (sighting, error) {
	state, claimText, hasClaim := strings.Cut(text, ".")
	claim, badClaim := strconv.ParseInt(claimText, 10, 64)
	seen := sighting{state: JobState(state)}
	if !seen.state.isKnown() || hasClaim && badClaim != nil {
		return sighting{}, fmt.Errorf("%w action: seen must be a state such as failed, or the seen of a listed job", ErrInvalid)
	}
	if hasClaim {
		seen.claim = &claim
	}
	return seen, nil
}

// A StaleError refuses an action because the job is not as the operator saw it. It is an [ErrConflict].
type StaleError struct{ Seen, Now JobState }

func (e *StaleError) Error() string {
	if e.Seen.covers(e.Now) {
		return fmt.Sprintf("it has run again since, and is %s once more", e.Now)
	}
	return fmt.Sprintf("it is no longer %s: it is %s", e.Seen, e.Now)
}

func (e *StaleError) Unwrap() error { return ErrConflict }

// Act retries or cancels a job, if it is still as it was seen. seen is a Seen, a state, or empty for no check.
// With an [ErrConflict] too it returns the job as it is now.
func (s *Store) Act(ctx context.Context, verb Verb, id, seen string) (Job, error) {
	defer s.totals.forget()
	switch {
	case verb != VerbRetry && verb != VerbCancel:
		return Job{}, fmt.Errorf("%w action: it must be retry or cancel", ErrInvalid)
	case seen == "" && verb == VerbRetry:
		return s.Retry(ctx, id)
	case seen == "":
		return s.Cancel(ctx, id)
	}
	was, err := parseSighting(seen)
	if err != nil {
		return Job{}, err
	}

	var job Job
	if verb == VerbRetry {
		job, err = s.retry(ctx, nil, retrySeenSQL, id, string(was.state), was.claim)
	} else {
		job, err = s.cancel(ctx, cancelSeenSQL, id, string(was.state), was.claim)
	}
	if !errors.Is(err, ErrConflict) {
		return job, err
	}
	var now Detail
	if err := s.getByID(ctx, &now, detailSQL, id); err != nil {
		return Job{}, err
	}
	if !was.state.covers(now.State) || was.claim != nil && *was.claim != now.Claim {
		return now.Job, &StaleError{Seen: was.state, Now: now.State}
	}
	return now.Job, err
}
