package tasksource

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hibiken/asynq"

	"github.com/lastcall/lastcall/infra/queue"
	"github.com/lastcall/lastcall/services/internal/executor"
)

// A task of an unknown type is offered again every unknownDelay, in case a
// newer build has started, and archived after unknownPatience.
const (
	unknownDelay    = 5 * time.Second
	unknownPatience = time.Hour
)

// formerDelivery is the type of the tasks that carried jobs under schema 1. The
// job itself is in Postgres, so such a task is dropped.
const formerDelivery = "lastcall:job"

// ProcessTask is the asynq server's handler. What it returns is the task's verdict,
// unless the broker has put the task back.
func (s *Source) ProcessTask(ctx context.Context, task *asynq.Task) error {
	executor.GrowStack(0) // here, as the frame of process would outgrow the stack first
	return s.process(ctx, task)
}

func (s *Source) process(ctx context.Context, task *asynq.Task) error {
	info := describe(ctx, task)
	ref := queue.Ref{Queue: info.Queue, ID: info.ID}
	if info.Type == formerDelivery {
		return nil
	}
	if !s.executor.Handlers.Knows(info.Type) {
		s.unknown.Do(func() {
			s.executor.Log.Warn("unknown task type; it waits for a worker that knows it",
				"task_type", info.Type, "task_id", info.ID)
		})
		s.broker.Postpone(ref, unknownDelay, unknownPatience, "no worker knew its type for an hour")
		return nil
	}
	release, held := s.broker.Hold(ref)
	if !held {
		return ctx.Err() // the server has stopped waiting for this run
	}

	work, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var verdict atomic.Pointer[error]
	s.executor.Execute(work, executor.Work{
		Info:    info,
		LogID:   info.ID,
		Task:    task,
		Cancel:  cancel,
		Release: release,
		End: func(result executor.Result) {
			err := s.end(ctx, ref, result)
			verdict.Store(&err)
		},
	})
	if err := verdict.Load(); err != nil {
		return *err
	}
	return context.Cause(work) // it is being left behind this instant
}

func describe(ctx context.Context, task *asynq.Task) executor.Info {
	info := executor.Info{Type: task.Type()}
	info.ID, _ = asynq.GetTaskID(ctx)
	info.Queue, _ = asynq.GetQueueName(ctx)
	retried, _ := asynq.GetRetryCount(ctx)
	maxRetry, _ := asynq.GetMaxRetry(ctx)
	info.Attempt = retried + 1
	info.MaxAttempts = maxRetry + 1
	info.Last = retried >= maxRetry
	return info
}

// end logs a run, and returns its verdict.
func (s *Source) end(ctx context.Context, task queue.Ref, result executor.Result) error {
	// When its context ends, the server records a failure and waits no longer.
	overruled := ctx.Err() != nil && !result.Interrupted
	if overruled && !errors.Is(result.Err, ctx.Err()) {
		result.Err = ctx.Err()
	}
	outcome := result.Outcome()
	switch {
	case outcome == executor.HandedBack && s.executor.IsDraining():
		s.broker.PutBack(task)
	case outcome == executor.HandedBack: // or this worker would take it again at once
		s.broker.Postpone(task, executor.IdleRest, 0, "")
	case outcome == executor.Snoozed:
		roundedUp := (result.Snooze() + time.Second - 1).Truncate(time.Second)
		s.broker.Postpone(task, roundedUp, 0, "")
	case errors.Is(result.Err, executor.ErrGoexit): // no verdict will reach the server
		failRun(ctx)
	}
	result.Report(outcome)
	if result.Err == nil {
		return nil
	}
	return storableError{result.Err}
}

// A storableError has a text that asynq can store. With invalid UTF-8 it would
// leave the task active.
type storableError struct{ error }

func (e storableError) Error() string {
	const limit = 64 << 10
	text := e.error.Error()
	return strings.ToValidUTF8(text[:min(len(text), limit)], "\uFFFD")
}

func (e storableError) Unwrap() error { return e.error }

type failKey struct{}

// taskContext is the base of one task's context.
func taskContext(base context.Context) context.Context {
	growStack(0)
	ctx, fail := context.WithCancel(base)
	return context.WithValue(ctx, failKey{}, fail)
}

// growStack is [executor.GrowStack] for the goroutine that settles a task, which
// needs half as much.
//
//go:noinline
func growStack(i int) byte {
	if i == 0 {
		return 0 // the stack has grown by now, and the frame need not be cleared
	}
	var frame [6 << 10]byte
	return frame[i]
}

// failRun has the server count a run as failed, with no result from its handler.
func failRun(ctx context.Context) {
	if fail, ok := ctx.Value(failKey{}).(context.CancelFunc); ok {
		fail()
	}
}
