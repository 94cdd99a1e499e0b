package worker

import (
	"context"
	"errors"
	"log/slog"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/hibiken/asynq"
	"golang.org/x/time/rate"

	"github.com/lastcall/lastcall/infra/logging"
	"github.com/lastcall/lastcall/infra/queue"
	"github.com/lastcall/lastcall/supervisor"
	"github.com/lastcall/lastcall/supervisor/defend"
)

// A task of an unknown type is offered again every unknownDelay, in case a
// newer build has started, and archived after unknownPatience.
const (
	unknownDelay    = 5 * time.Second
	unknownPatience = time.Hour
)

// An Outcome is how a run of a handler ended.
type Outcome string

// The outcomes of a run.
const (
	Completed  Outcome = "completed"
	Failed     Outcome = "failed"
	HandedBack Outcome = "handed_back"
)

// An Envelope handles a task that stands for other work, as a job's does. It
// passes that work to run, which returns [ErrYield] for work that was cut short.
type Envelope func(ctx context.Context, task *asynq.Task, run asynq.HandlerFunc) error

// A processor is what the asynq server calls.
type processor struct {
	*Worker
	broker   *queue.Broker
	handlers asynq.Handler
	unknown  rate.Sometimes // paces the warnings
}

func (p *processor) ProcessTask(ctx context.Context, task *asynq.Task) (err error) {
	growStack(0)
	var ref queue.Ref
	ref.ID, _ = asynq.GetTaskID(ctx)
	ref.Queue, _ = asynq.GetQueueName(ctx)
	work, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var handedBack atomic.Bool
	item := p.running.Begin(task.Type(), cancel)
	defer func() { item.End(!handedBack.Load()) }()

	if open, ok := p.Envelopes[task.Type()]; ok {
		err = open(work, task, func(ctx context.Context, inner *asynq.Task) error {
			item.Rename("job", inner.Type())
			growStack(0)
			err := p.run(ctx, ref.ID, inner, nil)
			handedBack.Store(errors.Is(err, ErrYield))
			return err
		})
	} else {
		returned := false
		defer func() {
			if !returned { // after runtime.Goexit, asynq would wait for the task's timeout
				failRun(ctx)
			}
		}()
		err = p.run(work, ref.ID, task, ctx.Err)
		returned = true
	}

	switch {
	case err == nil || ctx.Err() != nil: // the server has stopped waiting for this run
		return err
	case errors.Is(err, ErrYield):
		handedBack.Store(true)
		return p.handBack(ctx, ref, err)
	case errors.Is(err, ErrUnknownType) && p.broker.Postpone(ref, unknownDelay, unknownPatience, "no worker knew its type for an hour"):
		return nil
	case !utf8.ValidString(err.Error()): // asynq could not store it, and would leave the task active
		return validError{err}
	}
	return err
}

func (p *processor) handBack(ctx context.Context, task queue.Ref, err error) error {
	select {
	case <-Draining(ctx):
		if !p.broker.PutBack(task) {
			<-ctx.Done() // Shutdown requeues a task that has no result yet
		}
	default:
		if !p.broker.Postpone(task, time.Second, 0, "") {
			return err
		}
	}
	return nil
}

// run runs the handler of one task, and writes its one line in the log. overruled,
// if set, is the failure that the server has recorded meanwhile, as at a timeout.
func (p *processor) run(ctx context.Context, id string, task *asynq.Task, overruled func() error) error {
	tags := logging.FromHeaders(task.Headers())
	tags.TaskType, tags.TaskID = task.Type(), id
	ctx = logging.WithTags(ctx, tags)
	h, known := p.Tasks.find(task)
	if !known {
		p.unknown.Do(func() { p.Log.WarnContext(ctx, "unknown task type; it waits for a worker that knows it") })
		return ErrUnknownType
	}

	began := time.Now()
	err := p.call(ctx, task)
	took := time.Since(began)
	if err != nil && errors.Is(context.Cause(ctx), supervisor.ErrStopTimeout) {
		err = ErrYield
	} else if err == nil && overruled != nil {
		err = overruled()
	}

	outcome := Completed
	switch {
	case err == nil:
		logging.Line(ctx, p.Log, began.Add(took), slog.LevelInfo, "task completed", slog.Duration("duration", took))
	case errors.Is(err, ErrYield):
		outcome = HandedBack
		p.Log.InfoContext(ctx, "task handed back", "duration", took)
	default:
		outcome = Failed
		p.Log.WarnContext(ctx, "task failed", "duration", took, "error", err)
	}
	if p.Observe != nil {
		p.Observe(h.label, outcome, took)
	}
	if errors.Is(err, ErrUnknownType) { // about some other task, which the handler tried to submit
		return errors.New(err.Error())
	}
	return err
}

func (p *processor) call(ctx context.Context, task *asynq.Task) (err error) {
	returned := false
	defer func() {
		if v := recover(); v != nil {
			p.Log.ErrorContext(ctx, "task panicked", "panic", defend.Text(v), "stack", string(debug.Stack()))
			err = errors.New("panic: " + defend.Text(v))
		} else if !returned {
			p.Log.ErrorContext(ctx, "task panicked", "panic", "runtime.Goexit", "stack", string(debug.Stack()))
		}
	}()
	err = defend.Error(p.handlers.ProcessTask(ctx, task))
	returned = true
	return err
}

type failKey struct{}

// taskContext is the base of one task's context.
func taskContext(base context.Context) context.Context {
	growStack(0)
	ctx, fail := context.WithCancel(base)
	return context.WithValue(ctx, failKey{}, fail)
}

// failRun has asynq count a run as failed, with no result from its handler.
func failRun(ctx context.Context) {
	if fail, ok := ctx.Value(failKey{}).(context.CancelFunc); ok {
		fail()
	}
}

// growStack enlarges the stack once, while it is shallow. asynq gives each task
// new goroutines, and growing theirs in steps took a quarter of a worker's time.
//
//go:noinline
func growStack(i int) byte {
	var frame [6 << 10]byte
	return frame[i]
}

type validError struct{ error }

func (e validError) Error() string { return strings.ToValidUTF8(e.error.Error(), "\uFFFD") }
func (e validError) Unwrap() error { return e.error }
