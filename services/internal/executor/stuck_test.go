package executor_test

import (
	"context"
	"log/slog"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hibiken/asynq"

	"github.com/lastcall/lastcall/infra/slots"
	"github.com/lastcall/lastcall/services/internal/executor"
	"github.com/lastcall/lastcall/supervisor"
)

// endless is a source that always has work, with a timeout of a second.
type endless struct{ stop chan struct{} }

func (s endless) Start(_ context.Context, e *executor.Executor, share *slots.Source) error {
	go func() {
		for {
			for range share.Keep(share.Reserve(1, share.Room("q", true))) {
				share.Admit("q")
				ctx, cancel := context.WithCancelCause(context.Background())
				go e.Execute(ctx, executor.Work{
					Info: executor.Info{Queue: "q"}, Task: asynq.NewTask("t", nil), Timeout: time.Second,
					Cancel: cancel, End: func(executor.Result) {}, Release: func() { share.Release("q") },
				})
			}
			select {
			case <-share.Wake:
			case <-s.stop:
				return
			}
		}
	}()
	return nil
}

func (s endless) Stop() <-chan struct{} {
	close(s.stop)
	return s.stop
}

func (endless) Close(context.Context) error { return nil }

func TestAWorkerThatStuckHandlersHaveJammedFails(t *testing.T) {
	testJam(t, nil, "held every slot for", 6, 72*time.Second) // two rounds of six seconds, and the minute
}

func TestSoDoesOneWithAJammedQueue(t *testing.T) {
	testJam(t, map[string]int{"q": 1}, `held every slot of the queue "q"`, 4, 84*time.Second) // four rounds
}

func testJam(t *testing.T, limits map[string]int, cause string, stuck int, after time.Duration) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		defer close(release)
		var handlers executor.Handlers
		handlers.Add(executor.Handler{Name: "t", Handler: asynq.HandlerFunc(func(context.Context, *asynq.Task) error {
			<-release
			return nil
		})})
		worker := &executor.Executor{
			Handlers: &handlers, Concurrency: 3, QueueLimits: limits, Log: slog.New(slog.DiscardHandler),
			Sources: []executor.Source{endless{make(chan struct{})}},
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		began := time.Now()
		report := supervisor.Runner{Signals: make(chan os.Signal)}.Run(ctx, supervisor.Child{Name: "worker", Service: worker})
		if report.Err == nil || !strings.Contains(report.Err.Error(), cause) || worker.Stuck() != stuck {
			t.Errorf("%v, with %d stuck", report.Err, worker.Stuck())
		}
		if took := time.Since(began); took < after || took > after+2*time.Second {
			t.Error("it failed after", took)
		}
	})
}
