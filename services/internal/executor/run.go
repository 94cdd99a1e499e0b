package executor

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime/debug"
	"runtime/pprof"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/hibiken/asynq"

	"github.com/lastcall/lastcall/infra/logging"
	"github.com/lastcall/lastcall/services/internal/inflight"
	"github.com/lastcall/lastcall/supervisor"
	"github.com/lastcall/lastcall/supervisor/defend"
)

// ErrYield hands work back with no attempt spent. A handler may return it, and
// it stands for the error of one whose context ended with it as the cause.
var ErrYield = errors.New("yielded to another worker")

// ErrParked ends the run of a job that is to wait for its children.
var ErrParked = errors.New("parked until its children have ended")

// ErrGoexit stands for the result of a handler that has none.
var ErrGoexit = errors.New("its handler called runtime.Goexit")

// Info describes a run to its handler. It converts to package worker's Run.
type Info struct {
	ID          string
	Type        string
	Queue       string
	IsJob       bool
	Attempt     int
	MaxAttempts int
	Last        bool
}

// Work is what a source has for the executor.
type Work struct {
	Info
	LogID   string
	Task    *asynq.Task
	Timeout time.Duration           // zero if the context has one already
	Cancel  context.CancelCauseFunc // of the context

	// End is called once, when the handler has returned or is left behind. The
	// source stores the outcome, and then calls [Result.Report].
	End func(Result)

	// Release is called once, after End, when the slot is free.
	Release func()
}

// A run is one call of a handler.
type run struct {
	Work
	executor *Executor
	ctx      context.Context
	item     *inflight.Item
	number   string // in the pprof label "run" of its goroutines
	began    time.Time
	ended    atomic.Bool
	toldAt   time.Time // when the watchdog saw that its context had ended
	spared   bool      // it is stuck, and its slot was freed
}

type runKey struct{}

var runsBegun atomic.Int64

// Execute calls the handler of w on this goroutine.
func (e *Executor) Execute(ctx context.Context, w Work) {
	e.garbage.note(len(w.Task.Payload()))
	if w.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, w.Timeout)
		defer cancel()
	}
	r := &run{Work: w, executor: e, number: strconv.FormatInt(runsBegun.Add(1), 10), began: time.Now()}
	r.Task = nil // the run outlives the handler, and the payload should not
	tags := logging.FromHeaders(w.Task.Headers())
	tags.TaskType = w.Type
	tags.TaskID = w.LogID
	r.ctx = context.WithValue(logging.WithTags(ctx, tags), runKey{}, r)
	r.item = e.running.Begin(w.Type, w.Cancel)
	if w.IsJob {
		r.item.Rename("job", w.Type)
	}
	pprof.SetGoroutineLabels(pprof.WithLabels(context.Background(), pprof.Labels("run", r.number)))
	e.watch(r)

	err := ErrGoexit
	defer func() {
		e.unwatch(r)
		if v := recover(); v != nil {
			stack := string(debug.Stack())
			err = &Fault{Err: errors.New("panic: " + defend.Text(v)), Panicked: true, Stack: stack}
			e.Log.ErrorContext(r.ctx, "task panicked", "panic", defend.Text(v), "stack", stack)
		}
		if r.ended.CompareAndSwap(false, true) {
			r.end(err)
			r.Release()
		} else {
			r.returnLate()
		}
	}()
	err = defend.Error(e.chain.ProcessTask(r.ctx, w.Task))
	if err != nil && r.hasTimedOut() {
		err = &Fault{Err: err, TimedOut: true}
	}
}

func (r *run) hasTimedOut() bool { return errors.Is(context.Cause(r.ctx), context.DeadlineExceeded) }

func (r *run) end(err error) {
	result := Result{Err: err, Interrupted: IsInterrupted(r.ctx), run: r, took: time.Since(r.began)}
	if err != nil && result.Interrupted {
		result.Err = ErrYield
	}
	r.End(result)
	r.item.End(!errors.Is(result.Err, ErrYield))
}

// IsInterrupted reports whether the worker has ended a run's context, through no fault of the work.
func IsInterrupted(ctx context.Context) bool {
	cause := context.Cause(ctx)
	return errors.Is(cause, supervisor.ErrStopTimeout) || errors.Is(cause, ErrYield)
}

// InfoOf describes the run that ctx belongs to.
func InfoOf(ctx context.Context) (Info, bool) {
	if r, ok := ctx.Value(runKey{}).(*run); ok {
		return r.Info, true
	}
	return Info{}, false
}

// Draining returns a channel that closes when the worker of ctx's run drains.
func Draining(ctx context.Context) <-chan struct{} {
	if r, ok := ctx.Value(runKey{}).(*run); ok {
		return r.executor.draining
	}
	return nil
}

// Backoff is the wait before a retry, after so many earlier ones: it doubles
// from two seconds to an hour, less up to half as jitter.
func Backoff(retried int) time.Duration {
	delay := min(2*time.Second<<min(max(retried, 0), 11), time.Hour)
	return delay - rand.N(delay/2)
}

// GrowStack enlarges a handler's new stack once, while it is shallow. Growing it
// in steps, as deep as the log line goes, cost a tenth of the tasks a second.
//
//go:noinline
func GrowStack(i int) byte {
	if i == 0 {
		return 0 // the stack has grown by now, and the frame need not be cleared
	}
	var frame [12 << 10]byte
	return frame[i]
}
