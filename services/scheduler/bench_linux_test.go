package scheduler_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/services/internal/ticker"
)

// cpuTime is what all threads of these processes have used.
func cpuTime(pids ...int) (used time.Duration) {
	for _, pid := range pids {
		files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
		for _, file := range files {
			text, _ := os.ReadFile(file) // the thread may have ended
			var running time.Duration
			_, _ = fmt.Sscan(string(text), &running)
			used += running
		}
	}
	return used
}

// BenchmarkStored is one story, so run it with -benchtime 1x.
func BenchmarkStored(b *testing.B) {
	for _, schedules := range []int{0, 100_000} {
		b.Run(fmt.Sprint(schedules), func(b *testing.B) {
			var l ledger
			a := startIn2100(b, l.setup())
			timed := func(unit string, fn func()) {
				began := time.Now()
				fn()
				b.ReportMetric(float64(time.Since(began).Milliseconds()), unit)
			}
			timed("ms-to-put", func() { putMany(b, a, schedules) })
			timed("ms-for-status", func() {
				_, err := (*ticker.Ticker)(a.Schedules).Overview(b.Context(), 10)
				must(b, err)
			})

			const idle = 20 * time.Second
			var backends []int
			must(b, a.DB.Select(&backends, `SELECT pid FROM pg_stat_activity
				WHERE datname = current_database() AND backend_type = 'client backend'`))
			worker, postgres := cpuTime(os.Getpid()), cpuTime(backends...)
			time.Sleep(idle)
			b.ReportMetric(100*float64(cpuTime(os.Getpid())-worker)/float64(idle), "%cpu-idle-worker")
			b.ReportMetric(100*float64(cpuTime(backends...)-postgres)/float64(idle), "%cpu-idle-postgres")

			a.Drain()
			a.Advance(day)
			timed("ms-to-fire", func() {
				a = apptest.StartOn(b, a.Config, l.setup())
				apptest.Eventually(b, "all have fired", func() bool {
					next, err := (*ticker.Ticker)(a.Schedules).NextDue(b.Context(), a.Now().Add(day))
					return err == nil && next.After(a.Now())
				})
			})
			if jobs := count(b, a, "count(*) FROM lastcall_jobs"); jobs != schedules {
				b.Error("jobs:", jobs)
			}
		})
	}
}
