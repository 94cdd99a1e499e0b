package supervisor

import (
	"cmp"
	"context"
	"time"
)

// A Service runs until ctx ends, then drains and returns. It calls ready once
// it can serve. Work that should go on during the drain uses [Work].
type Service interface {
	Run(ctx context.Context, ready func()) error
}

// Func makes a [Service] of a function.
type Func func(ctx context.Context, ready func()) error

// Run calls f.
func (f Func) Run(ctx context.Context, ready func()) error { return f(ctx, ready) }

const (
	// DefaultStopTimeout applies to a child that sets no StopTimeout.
	DefaultStopTimeout = 10 * time.Second

	// AbandonAfter is how long a service has to return once its time is up.
	AbandonAfter = time.Second
)

// A Child is a service and the terms on which it is supervised.
type Child struct {
	// Name is the last element of the child's path, as in "app/worker". A
	// Supervisor may go without one; its children then take its place.
	Name    string
	Service Service

	// StartTimeout fails a child that is not ready in time. Zero is no limit.
	StartTimeout time.Duration

	// StopTimeout is how long the child may drain before its Work context
	// ends. Zero is DefaultStopTimeout or, for a Supervisor, its Budget.
	StopTimeout time.Duration

	// Restart says how often a failure is forgiven. Zero is never.
	Restart Restart

	// MayFinish makes it a success to return nil unasked, as migrations do.
	MayFinish bool
}

func (c Child) budget() time.Duration {
	if s, ok := c.Service.(*Supervisor); ok && c.StopTimeout == 0 {
		return s.Budget()
	}
	return cmp.Or(c.StopTimeout, DefaultStopTimeout)
}
