package app_test

import (
	"context"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/services/jobs"
	"github.com/lastcall/lastcall/services/scheduler"
	"github.com/lastcall/lastcall/services/worker"
	"github.com/lastcall/lastcall/supervisor"
)

func TestDeclaringAfterTheStartPanics(t *testing.T) {
	t.Parallel()
	var a *app.App
	apptest.Start(t, func(started *app.App) error {
		a = started
		return nil
	})
	for name, declare := range map[string]func(){
		"Add":        func() { a.Add(supervisor.Child{}) },
		"Schedule":   func() { a.Schedule(scheduler.Entry{}) },
		"Use":        func() { a.Use() },
		"Resource":   func() { a.Resource(supervisor.Child{}) },
		"Check":      func() { a.Check("", nil) },
		"Command":    func() { a.Command("", "", nil) },
		"HandleFunc": func() { a.Tasks.HandleFunc("t", func(context.Context, *asynq.Task) error { return nil }) },
		"Mount":      func() { a.Tasks.Mount(asynq.NewServeMux()) },
		"Tasks.Use":  func() { a.Tasks.Use() },
	} {
		func() {
			defer func() {
				if got := fmt.Sprint(recover()); !strings.Contains(got, "after the start") {
					t.Errorf("%s: %s", name, got)
				}
			}()
			declare()
		}()
	}
}

func TestAMistakeThatFollowsNewStopsTheStart(t *testing.T) {
	t.Parallel()
	a, err := app.New(apptest.Servers(t), slog.New(slog.DiscardHandler), func(*app.App) error { return nil })
	if err != nil {
		t.Fatal(err)
	}
	a.Schedule(scheduler.Entry{Spec: "often"})
	stopped, stop := context.WithCancel(t.Context())
	stop()
	err = a.Run(stopped, app.Launch{Signals: make(chan os.Signal)}).Err
	if err == nil || !strings.Contains(err.Error(), "often") {
		t.Error("it ended with", err)
	}
}

func TestWhatSetupChangesWorksOrIsRefused(t *testing.T) {
	t.Parallel()
	cfg, log := apptest.Servers(t), slog.New(slog.DiscardHandler)
	for want, change := range map[string]func(*app.App){
		"set DATABASE_MAX_OPEN_CONNS instead": func(a *app.App) { a.Config.DatabaseMaxOpen = 50 },
		"set API_TOKEN instead":               func(a *app.App) { a.Config.APIToken = "hunter2" },
		"set LOG_LEVEL instead":               func(a *app.App) { a.Config.LogLevel = slog.LevelDebug },
		"WORKER_CONCURRENCY: must be":         func(a *app.App) { a.Config.WorkerConcurrency = 0 },
		"replaced a.Tasks":                    func(a *app.App) { a.Tasks = &worker.Tasks{} },
		"has a negative timeout":              func(a *app.App) { a.Add(supervisor.Child{Name: "x", Service: supervisor.Group(), StopTimeout: -1}) },
		"it needs a Service":                  func(a *app.App) { a.Add(supervisor.Child{Name: "x", Service: (*supervisor.Supervisor)(nil)}) },
	} {
		_, err := app.New(cfg, log, func(a *app.App) error {
			change(a)
			return nil
		})
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("want %q, got %v", want, err)
		}
	}

	_, err := app.New(cfg, log, func(*app.App) error { return (*fs.PathError)(nil) })
	if err == nil || !strings.Contains(err.Error(), "a nil *fs.PathError") {
		t.Error(err)
	}

	a := apptest.StartOn(t, cfg, func(a *app.App) error {
		a.Config.ShutdownGracePeriod = 7 * time.Second
		a.Config.WorkerQueues = map[string]int{"mail": 1}
		return nil
	})
	if _, status := a.Do("GET /worker/status", ""); strings.Contains(status, "critical") {
		t.Error(status)
	}
	if !strings.Contains(a.Log(), "worst_case_drain=7s") {
		t.Error("the timeouts were not fitted to the grace period")
	}
}

func TestAQueueWithALimitMustBeServed(t *testing.T) {
	t.Parallel()
	cfg := apptest.Servers(t)
	for queue, served := range map[string]bool{"video": true, "Video": false} {
		cfg.WorkerQueueLimits = map[string]int{queue: 2}
		a, err := app.New(cfg, slog.New(slog.DiscardHandler), func(a *app.App) error {
			jobs.Define(a.Jobs, "t", func(context.Context, string) error { return nil }, jobs.Queue("video"))
			return nil
		})
		if err == nil {
			a.Close()
		}
		if (err == nil) != served || err != nil && !strings.Contains(err.Error(), "is not in WORKER_QUEUES") {
			t.Errorf("%s: %v", queue, err)
		}
	}
}
