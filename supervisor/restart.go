package supervisor

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"
)

// Restart forgives up to Max failures in any Window; one more stops the tree.
// Nothing is restarted during a shutdown, or over an abandoned attempt.
type Restart struct {
	Max    int
	Window time.Duration // zero is a minute

	// The wait doubles from MinBackoff to MaxBackoff with each failure in the
	// window, less up to half as jitter. Zero is 100 ms and 10 s.
	MinBackoff, MaxBackoff time.Duration
}

type restarter struct {
	Restart
	recent []time.Time
}

// next records a failure, and says whether and when to restart.
func (r *restarter) next() (time.Duration, bool) {
	window := cmp.Or(r.Window, time.Minute)
	r.recent = slices.DeleteFunc(r.recent, func(t time.Time) bool { return time.Since(t) > window })
	if len(r.recent) >= r.Max {
		return 0, false
	}
	delay := cmp.Or(max(r.MinBackoff, 0), 100*time.Millisecond)
	limit := cmp.Or(max(r.MaxBackoff, 0), max(delay, 10*time.Second))
	for i := 0; i < len(r.recent) && delay < limit; i++ {
		delay *= 2
	}
	delay = min(delay, limit)
	r.recent = append(r.recent, time.Now())
	return delay - rand.N(delay/2+1), true
}
