// Package worker is for writing the handlers of tasks and jobs.
//
// When a drain begins, handlers go on with live contexts. When its time is up
// their contexts end, and their work goes back to its queue with no attempt spent.
package worker

import (
	"context"

	"github.com/lastcall/lastcall/services/internal/executor"
)

var (
	// ErrYield is what a handler returns to have its task or job put back for
	// another run, with no attempt spent.
	ErrYield = executor.ErrYield

	// ErrUnknownType is in the error for a job whose type has no handler.
	ErrUnknownType = executor.ErrUnknownType
)

// A Run is one call of a handler.
type Run struct {
	ID          string // of the task or job
	Type        string
	Queue       string
	IsJob       bool
	Attempt     int // from 1
	MaxAttempts int
	Last        bool // if this attempt fails, there is no other
}

// Current returns the run that a handler, or its middleware, is in. Outside of
// one it returns the zero Run.
func Current(ctx context.Context) Run {
	info, _ := executor.InfoOf(ctx)
	return Run(info)
}

// Draining returns a channel that closes when the worker that runs this handler
// begins to drain. The handler's context stays live until the timeout.
func Draining(ctx context.Context) <-chan struct{} { return executor.Draining(ctx) }
