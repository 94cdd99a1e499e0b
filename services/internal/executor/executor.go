// Package executor is the worker: it runs handlers for two sources of work.
//
//	tasks   Redis ── asynq server ──┐
//	                                ├─ executor
//	jobs    Postgres ── claim ──────┘
//
// A source gets work from its server and stores the outcomes there. All that is
// the same for both is here: slots, timeouts, panics, the log line, metrics and
// the drain.
//
// A drain has two phases. The worker takes no new work, and waits for what is in
// hand. When its time is up it cancels the contexts, gives the handlers half a
// second to return, and hands their work back with no attempt spent.
package executor

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/hibiken/asynq"

	"github.com/lastcall/lastcall/infra/config"
	"github.com/lastcall/lastcall/infra/slots"
	"github.com/lastcall/lastcall/infra/wait"
	"github.com/lastcall/lastcall/services/internal/inflight"
	"github.com/lastcall/lastcall/supervisor"
)

// handBackWithin is the time after the timeout in which the servers have to take
// the work back. The supervisor abandons the worker a little later.
const handBackWithin = 800 * time.Millisecond

// A Source brings work to an executor.
type Source interface {
	// Start has it call Execute, each time for a slot from share. It goes on
	// after ctx has ended.
	Start(ctx context.Context, e *Executor, share *slots.Source) error

	// Stop has it take no more. The channel closes once its server knows how all
	// of its work has ended.
	Stop() <-chan struct{}

	// Close ends it, when ctx does at the latest. Its error tells of work that
	// was left unsettled.
	Close(ctx context.Context) error
}

// An Executor is the worker as a service.
type Executor struct {
	Handlers    *Handlers
	Sources     []Source
	Queues      config.Queues
	QueueLimits config.QueueLimits
	Concurrency int
	Log         *slog.Logger

	// Observe, if set, learns of each run of a handler.
	Observe func(handler string, outcome Outcome, took time.Duration)

	chain    asynq.Handler
	running  inflight.Set
	draining chan struct{}
	stuck    stuckHandlers
	garbage  garbage

	watchedMu sync.Mutex
	watched   map[*run]struct{}
}

// Progress tells how far the drain has come. What is cut was handed back.
func (e *Executor) Progress() inflight.Progress { return e.running.Progress() }

// IsDraining reports whether the drain has begun.
func (e *Executor) IsDraining() bool { return wait.IsClosed(e.draining) }

// Run implements [supervisor.Service].
func (e *Executor) Run(ctx context.Context, ready func()) error {
	e.logStart()
	e.chain = e.Handlers.chain()
	e.draining = make(chan struct{})
	e.stuck.fail = func(err error) { supervisor.Fail(ctx, err) }
	e.stuck.jams = newJams(e.Concurrency, e.QueueLimits)
	e.watched = map[*run]struct{}{}
	watching, stopWatching := context.WithCancel(context.Background())
	defer stopWatching()
	go e.watchdog(watching)

	pool := slots.NewPool(e.Concurrency, e.QueueLimits)
	for i, source := range e.Sources {
		if err := source.Start(ctx, e, pool.NewSource()); err != nil {
			return errors.Join(err, e.drain(supervisor.Work(ctx), e.Sources[:i]))
		}
	}
	ready()
	<-ctx.Done()
	return e.drain(supervisor.Work(ctx), e.Sources)
}

func (e *Executor) logStart() {
	log := e.Log.With("concurrency", e.Concurrency, "queues", e.Queues.String())
	if len(e.QueueLimits) > 0 {
		log = log.With("queue_limits", e.QueueLimits.String())
	}
	log.Info("worker starting")
}

func (e *Executor) drain(work context.Context, sources []Source) error {
	e.running.Drain()
	var settled []<-chan struct{}
	for _, source := range sources {
		settled = append(settled, source.Stop())
	}
	close(e.draining) // only now, or this worker could take again what a handler yields
	e.Log.Info("shutting down worker...")
	e.Log.Info("worker stopped accepting new tasks")

	finished := func(ctx context.Context) bool { return awaitAll(ctx, settled) && e.running.Wait(ctx) }
	inTime := finished(work)
	closing, cancel := context.WithTimeout(context.Background(), handBackWithin)
	defer cancel()
	if !inTime {
		grace, cancel := context.WithTimeout(closing, inflight.Grace)
		defer cancel()
		cut := e.Progress().Waiting
		e.running.Cut(supervisor.ErrStopTimeout)
		e.Log.Warn("worker shutdown timed out, forcing exit", "cut", cut)
		finished(grace)
		e.leaveBehindAfter(0)
		finished(closing)
	}

	errs := make([]error, len(sources))
	var closers sync.WaitGroup
	for i, source := range sources {
		closers.Go(func() { errs[i] = source.Close(closing) })
	}
	closers.Wait()
	err := errors.Join(errs...)
	if inTime && err == nil {
		e.Log.Info("worker shutdown completed gracefully")
		e.Log.Info("worker stopped cleanly")
	}
	return err
}

func awaitAll(ctx context.Context, channels []<-chan struct{}) bool {
	for _, done := range channels {
		select {
		case <-done:
		case <-ctx.Done():
			return false
		}
	}
	return true
}
