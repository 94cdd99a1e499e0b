// Package tasksource brings plain tasks from Redis to the executor, through an
// asynq server.
package tasksource

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/hibiken/asynq"
	"golang.org/x/time/rate"

	"github.com/lastcall/lastcall/infra/queue"
	"github.com/lastcall/lastcall/infra/redis"
	"github.com/lastcall/lastcall/infra/slots"
	"github.com/lastcall/lastcall/services/internal/executor"
)

// A Source is an [executor.Source].
type Source struct {
	Redis    *redis.Pool
	Instance string // owns the tasks

	executor   *executor.Executor
	conn       redis.Client
	broker     *queue.Broker
	server     *asynq.Server
	stopBroker context.CancelFunc
	loops      sync.WaitGroup
	stopping   sync.WaitGroup
	unknown    rate.Sometimes // paces the warnings
}

// Start implements [executor.Source].
func (s *Source) Start(ctx context.Context, e *executor.Executor, share *slots.Source) error {
	base := context.WithoutCancel(ctx) // asynq archives a task whose base context ends
	var brokering context.Context
	brokering, s.stopBroker = context.WithCancel(base)
	s.executor = e
	s.unknown.Interval = unknownDelay
	s.conn = s.Redis.NewClient(queue.Connections(len(e.Queues)))
	s.broker = queue.NewBroker(s.conn.Client, s.Instance, e.Queues, e.Concurrency, share, e.Log)
	s.server = asynq.NewServerFromRedisClient(s.broker, asynq.Config{
		Concurrency:     e.Concurrency,
		Queues:          e.Queues,
		StrictPriority:  true, // the broker picks by weight, and this spares asynq a shuffle for each task
		BaseContext:     func() context.Context { return taskContext(base) },
		RetryDelayFunc:  s.retryDelay,
		ShutdownTimeout: 50 * time.Millisecond, // the waiting is over before Shutdown is called
		Logger:          newAsynqLog(brokering, e.Log),
		LogLevel:        asynq.WarnLevel,
	})
	if err := s.server.Start(s); err != nil {
		s.stopBroker()
		_ = s.conn.Close() // it has made no connection
		return err
	}
	s.loops.Go(func() { s.broker.Run(brokering) })
	return nil
}

func (s *Source) retryDelay(retried int, err error, task *asynq.Task) time.Duration {
	return s.executor.RetryDelay(task.Type(), retried+1, err)
}

// Stop implements [executor.Source].
func (s *Source) Stop() <-chan struct{} {
	s.stopping.Go(s.server.Stop) // it waits for the fetch that the next line ends
	return s.broker.Stop()
}

// Close implements [executor.Source].
func (s *Source) Close(ctx context.Context) error {
	cut := func() {
		s.stopBroker()
		s.conn.Cut()
	}
	defer context.AfterFunc(ctx, cut)() // Shutdown has no bound of its own
	s.stopping.Wait()
	s.server.Shutdown()
	cut()
	s.loops.Wait()
	_ = s.conn.Close() // last: a live asynq server panics on a closed client

	if n := s.broker.Unsettled(); n > 0 {
		return fmt.Errorf("%d tasks could not be handed back to Redis; they run again when their leases end", n)
	}
	return nil
}
