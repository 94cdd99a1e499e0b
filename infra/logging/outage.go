package logging

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

// An Outage logs a failure that repeats: when it begins, every half minute
// while it lasts, and when it ends.
type Outage struct {
	Log  *slog.Logger
	What string // such as "fetching tasks"

	failing      atomic.Bool
	mu           sync.Mutex
	last, logged time.Time
}

// Note records the result of one try, and reports whether it succeeded.
func (o *Outage) Note(err error) bool {
	if err == nil && !o.failing.Load() {
		return true
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case err != nil:
		o.last = time.Now()
		if !o.failing.Swap(true) || time.Since(o.logged) > 30*time.Second {
			o.logged = o.last
			o.Log.Warn("outage", "in", o.What, "error", err)
		}
	case time.Since(o.last) > time.Second && o.failing.Swap(false): // so that flapping is one outage
		o.Log.Info("outage over", "in", o.What)
	}
	return err == nil
}

// Within reports whether a try has failed in the last d.
func (o *Outage) Within(d time.Duration) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return time.Since(o.last) < d
}
