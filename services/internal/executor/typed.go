package executor

import (
	"context"
	"fmt"

	"github.com/hibiken/asynq"

	"github.com/lastcall/lastcall/services/internal/strictjson"
)

// Typed returns the handler of a type whose payload is P as JSON.
func Typed[P any](name string, fn func(context.Context, P) error) Handler {
	return Handler{
		Name:  name,
		Check: func(payload []byte) error { return decode(payload, new(P), true) },
		Handler: asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
			var payload P
			if err := decode(task.Payload(), &payload, false); err != nil { // a newer build may add fields
				return fmt.Errorf("%w: %w", err, asynq.SkipRetry)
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
