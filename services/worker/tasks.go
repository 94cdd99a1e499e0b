package worker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"unicode/utf8"

	"github.com/hibiken/asynq"

	"github.com/lastcall/lastcall/services/internal/strictjson"
)

// ErrUnknownType means that no handler is registered for a type.
var ErrUnknownType = errors.New("unknown task type")

// Tasks holds the handlers, which serve plain tasks and jobs alike. Registering
// one after the start panics. The zero value is ready to use.
type Tasks struct {
	handlers   map[string]handler
	mounted    []*asynq.ServeMux
	middleware []asynq.MiddlewareFunc
	sealed     atomic.Bool
}

type handler struct {
	asynq.Handler
	label string             // the type, or a mounted pattern; there are few
	check func([]byte) error // nil takes any payload
}

// Handle registers fn for the tasks of exactly this type, whose payload is P as
// JSON. An empty payload is P's zero value. One that does not fit P is archived
// with no retry.
func Handle[P any](tasks *Tasks, taskType string, fn func(context.Context, P) error) {
	tasks.add(handler{
		label: taskType,
		check: func(payload []byte) error { return decode(payload, new(P), true) },
		Handler: asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
			var payload P
			if err := decode(task.Payload(), &payload, false); err != nil { // a newer build may add fields
				return fmt.Errorf("%w: %w", err, asynq.SkipRetry)
			}
			return fn(ctx, payload)
		}),
	})
}

func decode(payload []byte, into any, strict bool) error {
	if len(payload) == 0 {
		return nil
	}
	if err := strictjson.Decode(payload, into, strict); err != nil {
		return fmt.Errorf("the payload does not fit its handler: %w", err)
	}
	return nil
}

// HandleFunc registers a plain asynq handler for exactly this type.
func (t *Tasks) HandleFunc(taskType string, fn func(context.Context, *asynq.Task) error) {
	t.add(handler{label: taskType, Handler: asynq.HandlerFunc(fn)})
}

// Seal ends the time for registering. The app calls it when it starts.
func (t *Tasks) Seal() { t.sealed.Store(true) }

func (t *Tasks) mustBeOpen() {
	if t.sealed.Load() {
		panic("worker: handlers and middleware cannot be added after the start; add them in setup")
	}
}

func (t *Tasks) add(h handler) {
	t.mustBeOpen()
	if !utf8.ValidString(h.label) || strings.Contains(h.label, "\x00") {
		panic(fmt.Sprintf("worker: the task type %q is not plain text", h.label))
	}
	if _, taken := t.handlers[h.label]; taken || h.label == "" {
		panic(fmt.Sprintf("worker: the task type %q is empty or already has a handler", h.label))
	}
	if t.handlers == nil {
		t.handlers = map[string]handler{}
	}
	t.handlers[h.label] = h
}

// Mount serves the types that have no handler of their own from an existing
// mux, with its middleware and its matching by prefix.
func (t *Tasks) Mount(mux *asynq.ServeMux) {
	t.mustBeOpen()
	if mux == nil {
		panic("worker: Mount needs a mux")
	}
	t.mounted = append(t.mounted, mux)
}

// Use wraps every handler in middleware, the first outermost.
func (t *Tasks) Use(middleware ...asynq.MiddlewareFunc) {
	t.mustBeOpen()
	t.middleware = append(t.middleware, middleware...)
}

// Check reports whether a task of this type and payload has a handler that it
// fits. Unlike the handler, it refuses fields that the payload's type lacks.
func (t *Tasks) Check(taskType string, payload []byte) error {
	h, ok := t.find(asynq.NewTask(taskType, nil))
	if !ok {
		return fmt.Errorf("%w %q", ErrUnknownType, taskType)
	} else if h.check == nil {
		return nil
	}
	return h.check(payload)
}

func (t *Tasks) find(task *asynq.Task) (handler, bool) {
	if h, ok := t.handlers[task.Type()]; ok {
		return h, true
	}
	for _, mux := range t.mounted {
		if _, pattern := mux.Handler(task); pattern != "" {
			return handler{Handler: mux, label: pattern}, true
		}
	}
	return handler{}, false
}

// chain returns the handlers as one, inside the middleware.
func (t *Tasks) chain() asynq.Handler {
	var chain asynq.Handler = asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		if h, ok := t.find(task); ok {
			return h.ProcessTask(ctx, task)
		}
		return fmt.Errorf("%w %q", ErrUnknownType, task.Type()) // middleware changed it
	})
	for _, wrap := range slices.Backward(t.middleware) {
		chain = wrap(chain)
	}
	return chain
}
