package apptest_test

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"

	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/services/worker"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestParallelTestsAreIsolatedAndWaitForChainsOfWork(t *testing.T) {
	for range 4 {
		t.Run("", func(t *testing.T) {
			t.Parallel()
			var runs atomic.Int32
			a := apptest.Start(t, func(a *app.App) error {
				worker.Handle(a.Tasks, "countdown", func(ctx context.Context, n int) (err error) {
					if runs.Add(1); n%2 == 1 {
						_, err = a.Jobs.Submit(ctx, "countdown", n-1)
					} else if n > 0 {
						_, err = a.Queue.Enqueue(ctx, "countdown", n-1)
					}
					return err
				})
				return nil
			})
			a.DB.MustExec("CREATE TABLE only_mine ()")
			if _, err := a.Queue.Enqueue(t.Context(), "countdown", 29); err != nil {
				t.Fatal(err)
			}
			if a.WaitIdle(); runs.Load() != 30 {
				t.Error("runs:", runs.Load())
			}
		})
	}
}

// Each turn starts Postgres anew, as tests that do not overlap do.
func BenchmarkStart(b *testing.B) {
	for b.Loop() {
		var t cleaner
		t.TB = b
		apptest.Start(&t, func(*app.App) error { return nil })
		for _, fn := range slices.Backward(t.cleanups) {
			fn()
		}
	}
}

type cleaner struct {
	testing.TB
	cleanups []func()
}

func (c *cleaner) Cleanup(fn func()) { c.cleanups = append(c.cleanups, fn) }
