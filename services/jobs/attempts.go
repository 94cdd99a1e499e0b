package jobs

import (
	"context"
	"time"
)

// An Outcome is how one run of a job ended.
type Outcome string

// The outcomes. Only AttemptFailed, AttemptTimedOut and AttemptPanicked count
// towards [MaxAttempts].
const (
	AttemptRunning    Outcome = "running"
	AttemptCompleted  Outcome = "completed"
	AttemptFailed     Outcome = "failed"
	AttemptTimedOut   Outcome = "timed_out"
	AttemptPanicked   Outcome = "panicked"
	AttemptCrashed    Outcome = "crashed" // its worker died, or fell silent
	AttemptCancelled  Outcome = "cancelled"
	AttemptSnoozed    Outcome = "snoozed"
	AttemptParked     Outcome = "parked" // to wait for its children
	AttemptYielded    Outcome = "yielded"
	AttemptHandedBack Outcome = "handed_back" // by a worker that drained, or had lost Postgres
)

// An Attempt is one run of a job. Of a run under the first release, only some
// fields are known.
type Attempt struct {
	Run      int64   `json:"run"`                // rises with each run, and ends the task_id in the log
	Number   int     `json:"number"`             // what [Current] told the handler
	Instance string  `json:"instance,omitempty"` // host:pid
	Outcome  Outcome `json:"outcome"`

	// The times are those of the claim, and of when the outcome was stored. A run
	// that crashed ends when its worker was last heard from.
	StartedAt *time.Time `json:"started_at,omitempty"`
	EndedAt   *time.Time `json:"ended_at,omitempty"`

	// Each has up to 64 KiB, and ends with a mark if it was cut.
	Error string `json:"error,omitempty"`
	Stack string `json:"stack,omitempty"` // of a panic, or of a handler that ignored its context
}

// Duration is how long the run took, or zero if it has no known end.
func (a Attempt) Duration() time.Duration {
	if a.StartedAt == nil || a.EndedAt == nil {
		return 0
	}
	return a.EndedAt.Sub(*a.StartedAt)
}

// Attempts returns the runs of a job, the oldest first. Of those that snoozed, parked,
// yielded or were handed back, a job keeps the first and the latest 19. Of the others that
// did not complete it, it keeps the first and the latest 49.
func (c *Client) Attempts(ctx context.Context, id string) ([]Attempt, error) {
	rows, err := c.store().Attempts(ctx, id)
	if err != nil {
		return nil, err
	}
	attempts := make([]Attempt, len(rows))
	for i, row := range rows {
		attempts[i] = Attempt{
			Run: row.Run, Number: row.Number, Instance: row.Instance, Outcome: Outcome(row.Outcome),
			StartedAt: row.StartedAt, EndedAt: row.EndedAt, Error: row.Error, Stack: row.Stack,
		}
	}
	return attempts, nil
}
