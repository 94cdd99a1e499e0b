package supervisor

import (
	"context"
	"fmt"
	"time"
)

// RunWithin is for a service that wraps another, and may have to stop it while
// the tree goes on. It runs s in the caller's place, with work as its [Work]
// context. Derive ctx from the caller's context, and work from the caller's Work.
//
// A panic comes back as an error. If s has not returned [AbandonAfter] after the
// end of work, it is left running, and the error wraps [ErrAbandoned].
func RunWithin(ctx, work context.Context, s Service, ready func()) error {
	inner := *scopeOf(ctx)
	inner.work = work
	exited := make(chan exit, 1)
	go call(context.WithValue(ctx, scopeKey{}, &inner), inner.path, s, ready, exited)
	select {
	case e := <-exited:
		return e.err
	case <-work.Done():
	}
	select {
	case e := <-exited:
		return e.err
	case <-time.After(AbandonAfter):
		return fmt.Errorf("%w\nit hangs at:\n%s", ErrAbandoned, inner.tree.stacks.of(inner.path))
	}
}
