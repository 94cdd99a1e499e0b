package app

import (
	"context"
	"slices"
	"time"

	"github.com/lastcall/lastcall/services/internal/executor"
	"github.com/lastcall/lastcall/services/internal/history"
	"github.com/lastcall/lastcall/services/internal/jobsource"
	"github.com/lastcall/lastcall/services/internal/jobstore"
	"github.com/lastcall/lastcall/services/internal/tasksource"
	"github.com/lastcall/lastcall/supervisor"
)

func (p parts) worker() children {
	cfg := p.Config
	if !cfg.Runs("worker") {
		return nil
	}
	w := &executor.Executor{
		Handlers: &p.handlers, Queues: cfg.WorkerQueues, Concurrency: cfg.WorkerConcurrency, Log: p.Log,
		QueueLimits: cfg.WorkerQueueLimits,
		Sources: []executor.Source{
			&jobsource.Source{Store: (*jobstore.Store)(p.Jobs), Queue: p.Queue, Instance: p.instance},
			&tasksource.Source{Redis: p.redis, Instance: p.instance},
		},
	}
	w.Observe = func(handler string, outcome executor.Outcome, took time.Duration) {
		p.meter.Count(outcome)
		if p.metrics != nil {
			p.metrics.Run(handler, outcome, took)
		}
	}
	if p.metrics != nil {
		p.metrics.CountStuckHandlers(w)
	}
	p.watcher.follow("worker", drainer{w.Progress, 0, cfg.WorkerShutdownTimeout})
	members := children{{Name: "worker", Service: p.onceAdmitted(w), StopTimeout: cfg.WorkerShutdownTimeout}}
	return append(members, quick("scheduler", p.onceAdmitted(p.ticker))...)
}

// onceAdmitted keeps work from a build that may yet fail to start. Under a parent
// the service counts as ready, and begins when the whole process has been admitted.
func (p parts) onceAdmitted(service supervisor.Service) supervisor.Service {
	if p.launch.admitted == nil {
		return service
	}
	return supervisor.Func(func(ctx context.Context, ready func()) error {
		ready()
		select {
		case <-p.launch.admitted:
			return service.Run(ctx, func() {})
		case <-ctx.Done():
			return nil
		}
	})
}

func (p parts) recorder() *history.Recorder {
	running := slices.DeleteFunc(p.selectable(), func(name string) bool { return !p.Config.Runs(name) })
	return &history.Recorder{
		DB: p.postgres.Own, Instance: p.instance, Version: programVersion(), Services: running,
		Meter: p.meter, Draining: p.watcher.draining, Report: p.watcher.shutdown, Log: p.Log,
	}
}
