package worker

import (
	"context"

	"github.com/hibiken/asynq"

	"github.com/lastcall/lastcall/services/internal/executor"
)

// Tasks holds the handlers, which serve plain tasks and jobs alike. Registering
// one after the start panics.
type Tasks executor.Handlers

func (t *Tasks) handlers() *executor.Handlers { return (*executor.Handlers)(t) }

// Handle registers fn for the tasks of exactly this type, whose payload is P as
// JSON. An empty payload is P's zero value. One that does not fit P fails with no
// retry.
func Handle[P any](tasks *Tasks, taskType string, fn func(context.Context, P) error) {
	tasks.handlers().Add(executor.Typed(taskType, fn))
}

// HandleFunc registers a plain asynq handler for exactly this type.
func (t *Tasks) HandleFunc(taskType string, fn func(context.Context, *asynq.Task) error) {
	t.handlers().Add(executor.Handler{Name: taskType, Handler: asynq.HandlerFunc(fn)})
}

// Mount serves the types that have no handler of their own from an existing
// mux, with its middleware and its matching by prefix.
func (t *Tasks) Mount(mux *asynq.ServeMux) { t.handlers().Mount(mux) }

// Use wraps every handler in middleware, the first outermost.
func (t *Tasks) Use(middleware ...asynq.MiddlewareFunc) { t.handlers().Use(middleware...) }
