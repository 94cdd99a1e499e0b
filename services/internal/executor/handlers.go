package executor

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/hibiken/asynq"
)

// ErrUnknownType means that no handler is registered for a type.
var ErrUnknownType = errors.New("unknown task type")

// Handlers is what a program has registered. Package worker shows it as Tasks.
type Handlers struct {
	byType     map[string]Handler
	mounted    []*asynq.ServeMux
	middleware []asynq.MiddlewareFunc
	mistakes   []error
	sealed     atomic.Bool
}

// A Handler serves one type, or one pattern of a mounted mux.
type Handler struct {
	asynq.Handler
	Name    string                          // the type or pattern; there are few, so it labels metrics
	Backoff func(attempt int) time.Duration // nil is the default
	Check   func([]byte) error              // nil takes any payload

	payload    reflect.Type // nil unless it is [Typed]
	roundTrips bool         // every value of that type passes Check
}

// Types lists the types that have a handler of their own.
func (h *Handlers) Types() iter.Seq[string] { return maps.Keys(h.byType) }

// Add registers a handler for exactly the type that is its name.
func (h *Handlers) Add(handler Handler) {
	h.mustBeOpen()
	if !utf8.ValidString(handler.Name) || strings.Contains(handler.Name, "\x00") {
		panic(fmt.Sprintf("worker: the task type %q is not plain text", handler.Name))
	}
	if _, taken := h.byType[handler.Name]; taken || handler.Name == "" {
		panic(fmt.Sprintf("worker: the task type %q is empty or already has a handler", handler.Name))
	}
	if h.byType == nil {
		h.byType = map[string]Handler{}
	}
	h.byType[handler.Name] = handler
}

// Mount has mux serve the types that have no handler of their own.
func (h *Handlers) Mount(mux *asynq.ServeMux) {
	h.mustBeOpen()
	if mux == nil {
		panic("worker: Mount needs a mux")
	}
	h.mounted = append(h.mounted, mux)
}

// Use wraps every handler in middleware, the first outermost.
func (h *Handlers) Use(middleware ...asynq.MiddlewareFunc) {
	h.mustBeOpen()
	h.middleware = append(h.middleware, middleware...)
}

// Refuse notes a mistake in what was registered, for [Handlers.Mistakes].
func (h *Handlers) Refuse(mistake error) { h.mistakes = append(h.mistakes, mistake) }

// Mistakes are what keeps the app from starting.
func (h *Handlers) Mistakes() error { return errors.Join(h.mistakes...) }

// Seal ends the time for registering.
func (h *Handlers) Seal() { h.sealed.Store(true) }

func (h *Handlers) mustBeOpen() {
	if h.sealed.Load() {
		panic("worker: handlers and middleware cannot be added after the start; add them in setup")
	}
}

// Knows reports whether a type has a handler.
func (h *Handlers) Knows(taskType string) bool {
	_, ok := h.find(taskType)
	return ok
}

func (h *Handlers) find(taskType string) (Handler, bool) {
	if handler, ok := h.byType[taskType]; ok {
		return handler, true
	}
	for _, mux := range h.mounted {
		if _, pattern := mux.Handler(asynq.NewTask(taskType, nil)); pattern != "" {
			return Handler{Handler: mux, Name: pattern}, true
		}
	}
	return Handler{}, false
}

// chain returns the handlers as one, inside the middleware.
func (h *Handlers) chain() asynq.Handler {
	var chain asynq.Handler = asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		if handler, ok := h.find(task.Type()); ok {
			return handler.ProcessTask(ctx, task)
		}
		return fmt.Errorf("%w %q", ErrUnknownType, task.Type()) // middleware changed it
	})
	for _, wrap := range slices.Backward(h.middleware) {
		chain = wrap(chain)
	}
	return chain
}
