package supervisor

import (
	"context"
	"errors"

	"github.com/lastcall/lastcall/supervisor/defend"
)

// A scope is what a service inherits, in its context, from the tree above it.
type scope struct {
	tree    *tree
	path    string
	work    context.Context // ends when the service's time is up
	closing context.Context // ends when any supervisor above begins to stop
	failed  chan error      // from Fail

	// escalate lets a nested supervisor report a failure as it happens, so
	// that the rest of the tree does not wait for that supervisor's drain.
	escalate func(*Error)
}

type scopeKey struct{}

func scopeOf(ctx context.Context) *scope {
	if s, ok := ctx.Value(scopeKey{}).(*scope); ok {
		return s
	}
	return &scope{tree: newTree(nil), work: context.Background(), closing: context.Background()}
}

// Work returns a context with ctx's values that outlives the request to stop.
// It ends when the service's time is up, with the cause [ErrStopTimeout], or
// when the service returns. Outside a supervisor it never ends.
func Work(ctx context.Context) context.Context {
	return workContext{Context: scopeOf(ctx).work, values: context.WithoutCancel(ctx)}
}

// Fail reports an error ahead of returning it. A service that has broken, but
// still has work in hand, calls it so that its own timeout starts and the rest
// of the tree drains at the same time.
func Fail(ctx context.Context, err error) {
	if err == nil {
		return
	}
	select {
	case scopeOf(ctx).failed <- defend.Error(err):
	default:
	}
}

// amend keeps an error given to Fail by a service that then returned none.
func (s *scope) amend(state State, err error) (State, error) {
	if len(s.failed) > 0 && (err == nil || errors.Is(err, ErrEarlyReturn)) {
		return Failed, <-s.failed
	}
	return state, err
}

type workContext struct {
	context.Context
	values context.Context
}

func (c workContext) Value(key any) any {
	if v := c.values.Value(key); v != nil {
		return v
	}
	return c.Context.Value(key) // how package context finds the cause
}
