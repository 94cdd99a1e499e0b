package app_test

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/hibiken/asynq"
	"go.uber.org/goleak"

	"github.com/lastcall/lastcall/services/api"
	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/services/worker"
	"github.com/lastcall/lastcall/supervisor"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// The request and the task each wait until both drains have begun, so a tree
// that drained one service after the other would time out.
func TestALateFailureOfEitherServiceDrainsBoth(t *testing.T) {
	for _, failing := range []string{"api", "worker"} {
		t.Run(failing, func(t *testing.T) {
			t.Parallel()
			started, apiDrains, workerDrains := make(chan struct{}), make(chan struct{}), make(chan struct{})
			results := make(chan error, 3)
			a, err := app.New(apptest.Servers(t), slog.New(slog.DiscardHandler), func(a *app.App) error {
				work := func(ctx context.Context, draining <-chan struct{}, own, other chan struct{}) {
					started <- struct{}{}
					<-draining
					close(own)
					select {
					case <-other:
					case <-ctx.Done():
					}
					results <- a.DB.PingContext(ctx)
				}
				a.Router.HandleFunc("/", func(_ http.ResponseWriter, r *http.Request) {
					work(r.Context(), api.Draining(r.Context()), apiDrains, workerDrains)
				})
				a.Tasks.HandleFunc("t", func(ctx context.Context, _ *asynq.Task) error {
					work(ctx, worker.Draining(ctx), workerDrains, apiDrains)
					return nil
				})
				return nil
			})
			socket, listenErr := api.Listen(t.Context(), "127.0.0.1:0")
			if err = errors.Join(err, listenErr); err != nil {
				t.Fatal(err)
			}

			cause, failure := net.ErrClosed, make(chan error, 1)
			launch := app.Launch{API: socket, Signals: make(chan os.Signal)}
			launch.Ready = func() {
				go func() {
					_, err := a.Queue.Enqueue(context.Background(), "t", nil)
					response, getErr := http.Get("http://" + socket.Addr().String())
					if getErr == nil {
						response.Body.Close()
					}
					results <- errors.Join(err, getErr)
				}()
			}
			go func() {
				<-started
				<-started
				if failing == "api" {
					socket.Close()
				}
				failure <- cause
			}()
			var report supervisor.Report
			if failing == "api" {
				report = a.Run(t.Context(), launch)
			} else {
				report = a.RunWithWorkerFailure(launch, failure)
			}

			if report.ExitCode() != 1 || !errors.Is(report.Err, cause) || !strings.HasPrefix(report.Err.Error(), "app/"+failing+": ") || strings.Contains(report.Err.Error(), "\n") {
				t.Error("the report says:", report.Err)
			}
			if err := errors.Join(<-results, <-results, <-results); err != nil {
				t.Error("work in flight was cut:", err)
			}
		})
	}
}
