package app

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"strings"
	"testing"

	"github.com/lastcall/lastcall/infra/config"
	"github.com/lastcall/lastcall/services/scheduler"
	"github.com/lastcall/lastcall/supervisor"
)

// RunWithWorkerFailure is Run, with a worker that fails when told to. The real
// one outlasts every fault that a test can cause from outside.
func (a *App) RunWithWorkerFailure(launch Launch, failure <-chan error) supervisor.Report {
	p := a.newParts(launch, newWatcher(a.Log, launch))
	worker := p.worker()
	inner := worker[0].Service
	worker[0].Service = supervisor.Func(func(ctx context.Context, ready func()) error {
		go func() { supervisor.Fail(ctx, <-failure) }()
		return inner.Run(ctx, ready)
	})
	defer a.Close()
	defer p.watcher.ticker.Stop()
	root := supervisor.Child{Name: "app", Service: supervisor.Sequence(group(p.api(), worker)...)}
	return supervisor.Runner{Signals: make(chan os.Signal), OnEvent: p.watcher.observe}.Run(context.Background(), root)
}

func TestMistakesInSetupAreReportedTogether(t *testing.T) {
	cfg := config.Defaults()
	cfg.DatabaseURL, cfg.RedisAddr, cfg.Services = "postgres://unused/app", "unused:1", []string{"web"}
	_, err := New(cfg, slog.New(slog.DiscardHandler), func(a *App) error {
		a.Add(supervisor.Child{Name: "mailer", Service: supervisor.Func(func(context.Context, func()) error { return errors.ErrUnsupported })})
		a.Add(supervisor.Child{Name: "Redis", Service: supervisor.Group()})
		a.Schedule(scheduler.Entry{Spec: "often", Type: "a"})
		a.Schedule(scheduler.Entry{Spec: "@daily", Type: "b"})
		return nil
	})
	for _, want := range []string{`unknown service "web"; the known ones are api, worker, mailer`, "not a cron spec", `unknown task type "b"`, `"Redis"`} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q in: %v", want, err)
		}
	}
}
