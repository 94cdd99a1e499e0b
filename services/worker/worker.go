// Package worker runs task handlers on an asynq server, and drains it.
//
// A drain has two phases. The worker takes no new task, and waits for those in
// hand. When its time is up it cancels their contexts, gives them half a
// second to return, and puts them back as pending with no attempt spent.
package worker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/hibiken/asynq"

	"github.com/lastcall/lastcall/infra/config"
	"github.com/lastcall/lastcall/infra/queue"
	"github.com/lastcall/lastcall/infra/redis"
	"github.com/lastcall/lastcall/services/internal/inflight"
	"github.com/lastcall/lastcall/supervisor"
)

// handBackWithin is the time after the timeout in which Redis has to take the
// tasks back. The supervisor abandons the worker a little later.
const handBackWithin = 800 * time.Millisecond

// A Worker is the service that runs Tasks.
type Worker struct {
	Tasks       *Tasks
	Redis       *redis.Pool
	Queues      config.Queues
	Concurrency int
	Log         *slog.Logger

	// Envelopes open the tasks, by type, that stand for other work.
	Envelopes map[string]Envelope

	// Observe, if set, learns of each run of a handler.
	Observe func(taskType string, outcome Outcome, took time.Duration)

	running  inflight.Set
	draining chan struct{}
}

// Progress tells how far the drain has come. What is cut was handed back.
func (w *Worker) Progress() inflight.Progress { return w.running.Progress() }

// Run implements [supervisor.Service].
func (w *Worker) Run(ctx context.Context, ready func()) error {
	w.Log.Info("worker starting", "concurrency", w.Concurrency, "queues", w.Queues.String())
	handlers := w.Tasks.chain()
	conn := w.Redis.NewClient(queue.Connections(len(w.Queues)))
	defer conn.Close() // last: a live asynq server panics on a closed client
	broker := queue.NewBroker(conn.Client, w.Queues, w.Concurrency, w.Log)
	brokering, stopBroker := context.WithCancel(context.WithoutCancel(ctx))
	brokerDone := inBackground(func() { broker.Run(brokering) })
	cut := func() { stopBroker(); conn.Cut() }
	defer func() { cut(); <-brokerDone }()

	// asynq archives a task whose base context ends, so this one never does.
	w.draining = make(chan struct{})
	base := context.WithValue(context.WithoutCancel(ctx), drainingKey{}, w.draining)
	server := asynq.NewServerFromRedisClient(broker, asynq.Config{
		Concurrency:     w.Concurrency,
		Queues:          w.Queues,
		BaseContext:     func() context.Context { return taskContext(base) },
		RetryDelayFunc:  func(retried int, _ error, _ *asynq.Task) time.Duration { return Backoff(retried) },
		ShutdownTimeout: 50 * time.Millisecond, // the waiting is over before Shutdown is called
		Logger:          newAsynqLog(brokering, w.Log),
		LogLevel:        asynq.WarnLevel,
	})
	p := &processor{Worker: w, broker: broker, handlers: handlers}
	p.unknown.Interval = unknownDelay
	if err := server.Start(p); err != nil {
		return err
	}
	ready()
	<-ctx.Done()
	return w.drain(supervisor.Work(ctx), server, broker, cut)
}

func (w *Worker) drain(work context.Context, server *asynq.Server, broker *queue.Broker, cut func()) error {
	w.running.Drain()
	stopped := inBackground(server.Stop) // it waits for the fetch that the next line ends
	settled := broker.Stop()
	close(w.draining) // only now, or this worker could fetch what a handler yields
	w.Log.Info("shutting down worker...")
	w.Log.Info("worker stopped accepting new tasks")

	inTime := await(work, stopped) && await(work, settled) && w.running.Wait(work)
	closing, cancel := context.WithTimeout(context.Background(), handBackWithin)
	defer cancel()
	defer context.AfterFunc(closing, cut)() // Shutdown has no bound of its own
	if !inTime {
		w.Log.Warn("worker shutdown timed out, forcing exit", "cut", w.Progress().Waiting)
		w.running.Cut(supervisor.ErrStopTimeout)
		grace, cancel := context.WithTimeout(closing, inflight.Grace)
		defer cancel()
		await(grace, settled) // and not only for the handlers, whose results come a moment later
		w.running.Wait(grace)
		broker.PutBackAll()
		await(closing, settled)
	}
	server.Shutdown()

	if n := broker.Unsettled(); n > 0 {
		return fmt.Errorf("%d tasks could not be handed back to Redis; they run again when their leases end", n)
	}
	if inTime {
		w.Log.Info("worker shutdown completed gracefully")
		w.Log.Info("worker stopped cleanly")
	}
	return nil
}

func inBackground(fn func()) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		fn()
	}()
	return done
}

func await(ctx context.Context, done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	case <-ctx.Done():
		return false
	}
}

// Backoff is the wait before a retry, after so many earlier ones: it doubles
// from two seconds to an hour, less up to half as jitter.
func Backoff(retried int) time.Duration {
	delay := min(2*time.Second<<min(max(retried, 0), 11), time.Hour)
	return delay - rand.N(delay/2)
}

// ErrYield is what a handler returns to have its task or job put back for
// another run, with no attempt spent.
var ErrYield = errors.New("yielded to another worker")

type drainingKey struct{}

// Draining returns a channel that closes when the worker that runs this handler
// begins to drain. The handler's context stays live until the timeout.
func Draining(ctx context.Context) <-chan struct{} {
	draining, _ := ctx.Value(drainingKey{}).(chan struct{})
	return draining
}
