package app

import (
	"slices"

	"github.com/lastcall/lastcall/services/internal/executor"
	"github.com/lastcall/lastcall/services/internal/history"
	"github.com/lastcall/lastcall/services/internal/jobsource"
	"github.com/lastcall/lastcall/services/internal/jobstore"
	"github.com/lastcall/lastcall/services/internal/tasksource"
)

func (p parts) worker() children {
	cfg := p.Config
	if !cfg.Runs("worker") {
		return nil
	}
	w := &executor.Executor{
		Handlers: &p.handlers, Queues: cfg.WorkerQueues, Concurrency: cfg.WorkerConcurrency, Log: p.Log,
		Sources: []executor.Source{
			&jobsource.Source{Store: (*jobstore.Store)(p.Jobs), Queue: p.Queue, Instance: p.instance},
			&tasksource.Source{Redis: p.redis, Instance: p.instance},
		},
	}
	if p.metrics != nil {
		p.metrics.Follow(w)
	}
	p.watcher.follow("worker", drainer{w.Progress, 0, cfg.WorkerShutdownTimeout})
	members := children{{Name: "worker", Service: w, StopTimeout: cfg.WorkerShutdownTimeout}}
	if len(p.schedules) > 0 {
		members = append(members, quick("scheduler", p.scheduler)...)
	}
	return members
}

func (p parts) recorder() *history.Recorder {
	running := slices.DeleteFunc(p.selectable(), func(name string) bool { return !p.Config.Runs(name) })
	return &history.Recorder{
		DB: p.postgres.Own, Instance: p.instance, Version: programVersion(), Services: running,
		Report: p.watcher.shutdown, Log: p.Log,
	}
}
