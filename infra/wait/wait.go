// Package wait has the ways in which lastcall's loops rest and are woken.
package wait

import (
	"context"
	"time"
)

// For reports whether ctx is still live after d.
func For(ctx context.Context, d time.Duration) bool { return ForOr(ctx, d, nil) }

// ForOr is For, except that a value on wake ends the wait early.
func ForOr(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	select {
	case <-time.After(d):
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Wake puts a value on a channel of capacity one, unless it has one already.
func Wake(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// IsClosed reports whether a channel that carries no values has been closed.
// A nil one has not.
func IsClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
