package history

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lastcall/lastcall/infra/wait"
	"github.com/lastcall/lastcall/services/internal/executor"
)

// Runs counts runs of tasks and jobs, by how they ended.
type Runs struct {
	Completed int `db:"completed"`
	WillRetry int `db:"will_retry"`
	Failed    int `db:"failed"` // for good
}

// Add counts some more.
func (r *Runs) Add(more Runs) {
	r.Completed += more.Completed
	r.WillRetry += more.WillRetry
	r.Failed += more.Failed
}

// A Minute is the runs that ended in it.
type Minute struct {
	Start time.Time `db:"start"`
	Runs
}

// A Meter counts this process's runs in memory. They are stored with its heartbeat.
type Meter struct {
	completed, willRetry, failed atomic.Int64

	mu      sync.Mutex
	current Minute   // as of the last look at the counters
	past    []Minute // those that had any runs
}

// Count notes one run. It takes no lock, and reads no clock.
func (m *Meter) Count(outcome executor.Outcome) {
	switch outcome {
	case executor.Completed:
		m.completed.Add(1)
	case executor.WillRetry:
		m.willRetry.Add(1)
	case executor.Failed:
		m.failed.Add(1)
	}
}

// turnMinutes looks at the counters as each minute begins, so that a run counts in its own.
func (m *Meter) turnMinutes(ctx context.Context) {
	for {
		now := time.Now()
		m.lastHour(now)
		if !wait.For(ctx, time.Until(now.Truncate(time.Minute).Add(time.Minute))) {
			return
		}
	}
}

// lastHour returns the minutes that had any runs, the oldest first.
func (m *Meter) lastHour(now time.Time) []Minute {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.current.Add(Runs{int(m.completed.Swap(0)), int(m.willRetry.Swap(0)), int(m.failed.Swap(0))})
	all := slices.DeleteFunc(append(slices.Clone(m.past), m.current), func(minute Minute) bool {
		return minute.Runs == Runs{} || now.Sub(minute.Start) > time.Hour
	})
	if start := now.Truncate(time.Minute); !start.Equal(m.current.Start) {
		m.past = all
		m.current = Minute{Start: start}
	}
	return all
}
