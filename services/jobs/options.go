package jobs

import (
	"time"

	"github.com/lastcall/lastcall/services/internal/jobstore"
)

// An Option changes one default of a submission, or given to [Define], of a type.
// A later one overrides an earlier.
type Option func(*submission)

type submission = jobstore.Submission

// Queue names the queue; the default is "default".
func Queue(name string) Option { return func(s *submission) { s.Queue = name } }

// RunAt holds the job back until t.
func RunAt(t time.Time) Option { return func(s *submission) { s.RunAt = t.UTC() } }

// MaxAttempts is how many runs may fail before the job does; the default is 25.
func MaxAttempts(n int) Option { return func(s *submission) { s.SetMaxAttempts(n) } }

// Timeout limits each run; the default is 30 minutes.
func Timeout(d time.Duration) Option { return func(s *submission) { s.Timeout = d } }

// Backoff gives a type its own wait after each failed attempt, counted from 1. It is
// for [Define] only. The default doubles from 2 s to an hour, less up to half as jitter.
func Backoff(wait func(attempt int) time.Duration) Option {
	return func(s *submission) { s.Backoff = wait }
}

// IdempotencyKey makes a second submission with this key return the first job,
// for as long as that is kept. One that differs from the first is [ErrConflict].
func IdempotencyKey(key string) Option { return func(s *submission) { s.IdempotencyKey = key } }

// Limit lets the job start only while fewer than n jobs with this key run, across
// all workers. A job may have limits on several keys.
func Limit(key string, n int) Option {
	return func(s *submission) { s.AddKey(jobstore.Key{Kind: jobstore.LimitKey, Name: key, Maximum: n}) }
}

// Rate lets no span of length per see more than n starts of jobs with this key,
// across all workers. Retries count. A job may have several rates.
func Rate(key string, n int, per time.Duration) Option {
	return func(s *submission) { s.AddKey(jobstore.Key{Kind: jobstore.RateKey, Name: key, Maximum: n, Span: per}) }
}

// InOrder runs the jobs with this key one at a time, in the order submitted. One that
// waits for a retry holds those behind it. So does one that has failed for good,
// until it is retried or cancelled.
func InOrder(key string) Option {
	return func(s *submission) { s.AddKey(jobstore.Key{Kind: jobstore.OrderKey, Name: key, Maximum: 1}) }
}

// Tenant says whose job this is. Within a queue, free slots go round the tenants
// that have work.
func Tenant(key string) Option { return func(s *submission) { s.Tenant = key } }

// Unique lets at most one job with this key wait for its first run. If one does, the
// submission gives it its payload and time, and returns it. With [RunAt] that is a debounce.
func Unique(key string) Option { return func(s *submission) { s.SetUnique(key) } }
