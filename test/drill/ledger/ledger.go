// Package ledger is the drill's task, the same for lastcall and the baseline.
// Each run that finishes appends its number to the file that LEDGER names.
package ledger

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strconv"
	"time"

	"github.com/hibiken/asynq"
)

// Type is the task's type.
const Type = "ledger"

// Task is the one that a request asks for. Every fourth has no retries.
func Task(r *http.Request) *asynq.Task {
	id := r.FormValue("id")
	if n, _ := strconv.Atoi(id); n%4 == 1 {
		return asynq.NewTask(Type, []byte(id), asynq.MaxRetry(0))
	}
	return asynq.NewTask(Type, []byte(id))
}

// Work takes up to 20 ms.
func Work(ctx context.Context, id int) error {
	select {
	case <-time.After(time.Duration(id%21) * time.Millisecond):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Handle runs the task.
func Handle(ctx context.Context, task *asynq.Task) error {
	id, _ := strconv.Atoi(string(task.Payload()))
	if err := Work(ctx, id); err != nil {
		return err
	}
	return appendLine(os.Getenv("LEDGER"), id)
}

func appendLine(path string, words ...any) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(file, words...)
	return errors.Join(err, file.Close())
}
