// Package ping is the starter's task and route. It is written as an
// application's own would be, and lets anyone rehearse a drain.
package ping

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"golang.org/x/time/rate"

	"github.com/lastcall/lastcall/infra/logging"
	"github.com/lastcall/lastcall/infra/queue"
	"github.com/lastcall/lastcall/services/api"
)

// Type is the task's type.
const Type = "worker:ping"

const (
	maxMessage = 1 << 10
	perSecond  = 10 // for callers without the token, in production
)

// A Payload is what a ping carries. Every field is optional.
type Payload struct {
	Message   string       `json:"message,omitempty"`
	RequestID string       `json:"request_id,omitempty"`
	Duration  api.Duration `json:"duration,omitempty"`
}

// Work takes as long as the payload says.
func Work(ctx context.Context, p Payload) error {
	if p.RequestID != "" {
		logging.SetRequestID(ctx, p.RequestID) // a stock asynq client may send no headers
	}
	if p.Duration <= 0 {
		return nil
	}
	select {
	case <-time.After(time.Duration(p.Duration)):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Route enqueues a ping. It is open to all, so it never sets a duration.
func Route(tasks *queue.Client, guard api.Guard) http.HandlerFunc {
	strangers := rate.NewLimiter(perSecond, perSecond)
	return func(w http.ResponseWriter, r *http.Request) {
		if !guard.Development && !guard.Admits(r) && !strangers.Allow() {
			w.Header().Set("Retry-After", "1")
			api.Error(w, http.StatusTooManyRequests, "too many pings without the token")
			return
		}
		var body struct {
			Message string `json:"message"`
		}
		if !api.Decode(w, r, &body) {
			return
		}
		if len(body.Message) > maxMessage {
			api.Error(w, http.StatusBadRequest, fmt.Sprintf("the message is longer than %d bytes", maxMessage))
			return
		}
		task, err := tasks.Enqueue(r.Context(), Type, Payload{Message: body.Message, RequestID: logging.TagsOf(r.Context()).RequestID})
		if err != nil {
			api.Fail(w, r, err)
			return
		}
		api.JSON(w, http.StatusAccepted, struct {
			Success  bool      `json:"success"`
			TaskID   string    `json:"task_id"`
			TaskType string    `json:"task_type"`
			QueuedAt time.Time `json:"queued_at"`
			Message  string    `json:"message"`
		}{true, task.ID, Type, task.NextProcessAt.UTC(), body.Message})
	}
}
