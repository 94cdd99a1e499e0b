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
			for range share.Keep(share.Reserve(1, 100)) {
				ctx, cancel := context.WithCancelCause(context.Background())
				go e.Execute(ctx, executor.Work{
					Task: asynq.NewTask("t", nil), Timeout: time.Second,
					Cancel: cancel, End: func(executor.Result) {}, Release: func() { share.Release("") },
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
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		defer close(release)
		var handlers executor.Handlers
		handlers.Add(executor.Handler{Name: "t", Handler: asynq.HandlerFunc(func(context.Context, *asynq.Task) error {
			<-release
			return nil
		})})
		worker := &executor.Executor{
			Handlers: &handlers, Concurrency: 3, Log: slog.New(slog.DiscardHandler),
			Sources: []executor.Source{endless{make(chan struct{})}},
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		began := time.Now()
		report := supervisor.Runner{Signals: make(chan os.Signal)}.Run(ctx, supervisor.Child{Name: "worker", Service: worker})
		if report.Err == nil || !strings.Contains(report.Err.Error(), "held every slot") || worker.Stuck() != 6 {
			t.Errorf("%v, with %d stuck", report.Err, worker.Stuck())
		}
		if took := time.Since(began); took < 72*time.Second || took > 73*time.Second { // two rounds of six, and the minute
			t.Error("it failed after", took)
		}
	})
}
