// Package scheduler submits a job on each tick of a schedule. A program declares its own
// schedules with the app's Schedule, and puts others at run time through a [Client].
// Each tick fires once, however many workers there are.
package scheduler

import (
	"context"
	"time"

	"github.com/lastcall/lastcall/services/internal/ticker"
	"github.com/lastcall/lastcall/services/jobs"
)

// An Entry is one schedule.
type Entry struct {
	// Spec is five cron fields, six with seconds first, a name such as
	// "@daily", or "@every 10m".
	Spec string
	Zone string // such as "Europe/Berlin"; empty is UTC

	// The job of each tick. It has one attempt, unless Options or the defaults
	// of its type say otherwise.
	Type    string
	Payload any
	Options []jobs.Option

	// Name tells schedules apart. In one that is declared, empty is Type.
	Name string

	// CatchUp is how many missed ticks get a job each, up to 1000. They are the
	// latest ones, submitted oldest first. Zero is the same as 1.
	CatchUp int

	// NoOverlap skips a tick while the job of the last one has not ended.
	NoOverlap bool
}

// Tick returns the tick that a handler's job is for, in its schedule's zone. It stays
// the same however late the job runs, and in each attempt. ok is false if no schedule
// submitted the job.
func Tick(ctx context.Context) (tick time.Time, ok bool) { return ticker.TickOf(ctx) }
