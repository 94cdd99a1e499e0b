package executor

import (
	"errors"
	"runtime/debug"
	"time"

	"github.com/hibiken/asynq"

	"github.com/lastcall/lastcall/supervisor/defend"
)

// maxDelay leaves room for the sums that are made with a delay.
const maxDelay = 100 * 365 * 24 * time.Hour

// Work that comes back with no attempt spent could do so for ever. It waits
// for ShortRest at least, and for IdleRest if it shows no sign of a purpose.
const (
	ShortRest = 100 * time.Millisecond
	IdleRest  = time.Second
)

type snoozeError struct{ delay time.Duration }

func (e snoozeError) Error() string { return "snoozed for " + e.delay.String() }

// Snooze returns the error that has work run again after d, with no attempt spent.
func Snooze(d time.Duration) error {
	if d <= 0 {
		return snoozeError{IdleRest}
	}
	return snoozeError{min(max(d, ShortRest), maxDelay)}
}

// Snooze is how long the handler asked to snooze, or zero.
func (r Result) Snooze() time.Duration {
	snooze, _ := errors.AsType[snoozeError](r.Err)
	return snooze.delay
}

type retryError struct {
	error
	delay time.Duration
}

func (e retryError) Unwrap() error { return e.error }

// RetryAfter returns err, with the wait before the next attempt.
func RetryAfter(err error, d time.Duration) error {
	return retryError{orElse(err, "its handler asked for a retry"), d}
}

type finalError struct{ error }

func (e finalError) Unwrap() []error { return []error{e.error, asynq.SkipRetry} }

// GiveUp returns err as one that ends the retries.
func GiveUp(err error) error { return finalError{orElse(err, "its handler gave up")} }

func orElse(err error, text string) error {
	if err == nil {
		return errors.New(text)
	}
	return defend.Error(err)
}

// RetryDelay is the wait after an attempt has failed with err: what the error
// asks for, or else the type's backoff, or else [Backoff].
func (e *Executor) RetryDelay(taskType string, attempt int, err error) (delay time.Duration) {
	if retry, ok := errors.AsType[retryError](err); ok {
		return min(max(retry.delay, 0), maxDelay)
	}
	backoff := e.Handlers.byType[taskType].Backoff
	if backoff == nil {
		return Backoff(attempt - 1)
	}
	defer func() {
		if v := recover(); v != nil {
			e.Log.Error("a backoff function panicked; the default applies",
				"task_type", taskType, "panic", defend.Text(v), "stack", string(debug.Stack()))
			delay = Backoff(attempt - 1)
		}
	}()
	return min(max(backoff(attempt), 0), maxDelay)
}
