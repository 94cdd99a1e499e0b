package history_test

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/lib/pq"

	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/services/internal/history"
)

func TestSilenceDuringAnOutageIsNoDeath(t *testing.T) {
	a := apptest.Start(t, func(*app.App) error { return nil })
	a.Drain()
	a.DB.MustExec(`INSERT INTO lastcall_instances
		SELECT name, name, 'test', '{}', now(), now() - silent::interval
		FROM (VALUES ('self', '5 minutes'), ('peer', '305 seconds'), ('killed', '6 minutes')) AS i(name, silent)`)
	expect := func(self, want string) {
		t.Helper()
		reader := history.Reader{DB: a.DB, Self: self}
		live, liveErr := reader.Live(t.Context())
		ended, endedErr := reader.Ended(t.Context(), "", 10)
		var states []string
		for _, i := range append(live, ended...) {
			if i.Version == "test" && i.ID != "self" {
				states = append(states, fmt.Sprint(i.ID, " ", i.State))
			}
		}
		slices.Sort(states)
		if got := strings.Join(states, ", "); got != want {
			t.Errorf("got %q, want %q: %v, %v", got, want, liveErr, endedErr)
		}
	}
	expect("self", "killed died, peer unknown")

	recorder := &history.Recorder{
		DB: a.DB, Instance: "self", Services: pq.StringArray{}, Meter: &history.Meter{}, Log: slog.New(slog.DiscardHandler),
		Draining: func() *history.Draining { return nil }, Report: func() history.Shutdown { return history.Shutdown{} },
	}
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() { _ = recorder.Run(ctx, func() {}) })
	apptest.Eventually(t, "it is back", func() (back bool) {
		_ = a.DB.Get(&back, "SELECT back_at IS NOT NULL FROM lastcall_instances WHERE id = 'self'")
		return back
	})
	expect("self", "killed died, peer unknown")
	expect("", "killed died, peer unknown")

	a.DB.MustExec("UPDATE lastcall_instances SET back_at = back_at - interval '30 seconds'")
	expect("self", "killed died, peer died")
}
