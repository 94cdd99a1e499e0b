package jobs

import (
	"time"

	"github.com/lastcall/lastcall/services/internal/jobstore"
)

// An Option changes one default of a submission.
type Option func(*submission)

type submission = jobstore.Submission

// Queue names the queue; the default is "default".
func Queue(name string) Option { return func(s *submission) { s.Queue = name } }

// RunAt holds the job back until t.
func RunAt(t time.Time) Option { return func(s *submission) { s.RunAt = t.UTC() } }

// MaxAttempts is how many runs may fail before the job does; the default is 25.
func MaxAttempts(n int) Option { return func(s *submission) { s.MaxAttempts = n } }

// Timeout limits each run; the default is 30 minutes.
func Timeout(d time.Duration) Option { return func(s *submission) { s.Timeout = d } }

// IdempotencyKey makes a second submission with this key return the first job,
// for as long as that is kept. One that differs from the first is [ErrConflict].
func IdempotencyKey(key string) Option { return func(s *submission) { s.IdempotencyKey = key } }
