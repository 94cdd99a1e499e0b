package worker

import (
	"context"
	"time"

	"github.com/hibiken/asynq"

	"github.com/lastcall/lastcall/services/internal/executor"
)

// Tasks holds the handlers, which serve plain tasks and jobs alike. Registering
// one after the start panics.
type Tasks executor.Handlers

func (t *Tasks) handlers() *executor.Handlers { return (*executor.Handlers)(t) }

// An Option changes how the tasks and jobs of one type are run.
type Option func(*handler)

type handler = executor.Handler

// Backoff gives a type its own wait after each failed attempt, counted from 1. The
// default doubles from 2 s to an hour, less up to half as jitter.
func Backoff(wait func(attempt int) time.Duration) Option {
	return func(h *handler) { h.Backoff = wait }
}

// Handle registers fn for the tasks of exactly this type, whose payload is P as
// JSON. An empty payload is P's zero value. One that does not fit P is refused
// when this program enqueues it, and otherwise fails with no retry.
func Handle[P any](tasks *Tasks, taskType string, fn func(context.Context, P) error, opts ...Option) {
	tasks.add(executor.Typed(taskType, fn), opts)
}

// HandleFunc registers a plain asynq handler for exactly this type.
func (t *Tasks) HandleFunc(taskType string, fn func(context.Context, *asynq.Task) error, opts ...Option) {
	t.add(handler{Name: taskType, Handler: asynq.HandlerFunc(fn)}, opts)
}

func (t *Tasks) add(h handler, opts []Option) {
	for _, opt := range opts {
		if opt != nil {
			opt(&h)
		}
	}
	t.handlers().Add(h)
}

// Mount serves the types that have no handler of their own from an existing
// mux, with its middleware and its matching by prefix.
func (t *Tasks) Mount(mux *asynq.ServeMux) { t.handlers().Mount(mux) }

// Use wraps every handler in middleware, the first outermost.
func (t *Tasks) Use(middleware ...asynq.MiddlewareFunc) { t.handlers().Use(middleware...) }
