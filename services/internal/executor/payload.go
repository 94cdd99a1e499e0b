package executor

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/hibiken/asynq"

	"github.com/lastcall/lastcall/services/internal/strictjson"
)

// Typed returns the handler of a type whose payload is P as JSON.
func Typed[P any](name string, fn func(context.Context, P) error) Handler {
	if fn == nil {
		panic(fmt.Sprintf("worker: the handler of %q is nil", name))
	}
	return Handler{
		Name:       name,
		Check:      func(payload []byte) error { return decode(payload, new(P), true) },
		payload:    reflect.TypeFor[P](),
		roundTrips: strictjson.RoundTrips(reflect.TypeFor[P]()),
		Handler: asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
			var payload P
			if err := decode(task.Payload(), &payload, false); err != nil { // a newer build may add fields
				return GiveUp(err)
			}
			return fn(ctx, payload)
		}),
	}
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

// Check returns an error unless a type has a handler that the payload fits.
// Unlike the handler, it refuses fields that the payload's type lacks.
func (h *Handlers) Check(taskType string, payload []byte) error {
	handler, ok := h.find(taskType)
	if !ok {
		return fmt.Errorf("%w %q", ErrUnknownType, taskType)
	}
	if handler.Check == nil {
		return nil
	}
	return handler.Check(payload)
}

// Fits reports whether a value is certain to pass [Handlers.Check] once it is encoded.
// To know that without decoding it again saves a third of the time that a bulk submission takes in Go.
func (h *Handlers) Fits(taskType string, value any) bool {
	handler := h.byType[taskType]
	return handler.roundTrips && reflect.TypeOf(value) == handler.payload
}

// CheckTask is Check for a task, whose handler may be in another program, and
// may want only a part of the payload. So an unknown type passes, and so does an
// unknown field unless the handler would also miss one. source is the type that
// the payload was encoded from, or nil.
func (h *Handlers) CheckTask(taskType string, payload []byte, source reflect.Type) error {
	wanted := h.byType[taskType].payload
	if wanted == nil || source != nil && pointee(source) == pointee(wanted) {
		return nil
	}
	misfit := h.Check(taskType, payload)
	if misfit == nil {
		return nil
	}
	if len(h.middleware) > 0 && !json.Valid(payload) {
		return nil // middleware may unpack it
	}
	value := reflect.New(wanted).Interface()
	if err := decode(payload, value, false); err != nil {
		return err
	}
	if missing := missingFrom(payload, value); missing != "" {
		return fmt.Errorf("%w, and %s", misfit, missing)
	}
	return nil
}

// missingFrom says what an object lacks of the struct that it was decoded into.
// A field that JSON omits when it is empty may be left out, but not all of them.
func missingFrom(payload []byte, decoded any) string {
	t := pointee(reflect.TypeOf(decoded))
	if t.Kind() != reflect.Struct || t.NumField() == 0 {
		return ""
	}
	encoded, err := json.Marshal(decoded)
	if err != nil {
		return ""
	}
	if string(encoded) == "{}" {
		return "no field that it knows"
	}
	given := fieldsOf(payload)
	for _, field := range fieldsOf(encoded) {
		if !slices.ContainsFunc(given, func(name string) bool { return strings.EqualFold(name, field) }) {
			return fmt.Sprintf("no field %q", field)
		}
	}
	return ""
}

func fieldsOf(object []byte) []string {
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(object, &fields) // what is no object has none
	return slices.Sorted(maps.Keys(fields))
}

func pointee(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t
}
