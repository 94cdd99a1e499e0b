package supervisor

import (
	"context"
	"errors"
	"slices"
)

// The ways in which a service can break its terms. Test with [errors.Is].
var (
	ErrEarlyReturn  = errors.New("returned before it was asked to stop")
	ErrStartTimeout = errors.New("not ready in time")
	ErrAbandoned    = errors.New("abandoned after its timeout")
)

// ErrStopTimeout is the cause of a [Work] context whose time is up.
var ErrStopTimeout = errors.New("the time to stop is up")

// An Error is the failure of the service at Path.
type Error struct {
	Path string
	Err  error
}

func (e *Error) Error() string {
	if e.Path == "" {
		return e.Err.Error()
	}
	return e.Path + ": " + e.Err.Error()
}

// Unwrap returns Err.
func (e *Error) Unwrap() error { return e.Err }

// reported marks an error that is already among a run's failures.
type reported struct{ error }

func (r reported) Unwrap() error { return r.error }

// isCancellation reports whether err says no more than "I was told to stop".
// errors.Is would also pass a real error that was joined to a cancellation.
func isCancellation(err error) bool {
	switch e := err.(type) { //nolint:errorlint // this walks the tree itself
	case nil:
		return true
	case *Error:
		return false
	case interface{ Unwrap() []error }:
		return !slices.ContainsFunc(e.Unwrap(), func(err error) bool { return !isCancellation(err) })
	case interface{ Unwrap() error }:
		if inner := e.Unwrap(); inner != nil {
			return isCancellation(inner)
		}
	}
	return errors.Is(err, context.Canceled) || errors.Is(err, ErrStopTimeout)
}
