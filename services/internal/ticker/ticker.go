// Package ticker submits the jobs of schedules. There is no leader to lose: every worker
// tries, and the lock on a schedule's row lets one of them fire each tick.
//
// A declared schedule is in the program, and has a goroutine that sleeps until its tick.
// A stored one is put at run time and lives in Postgres, and those are fired in batches.
package ticker

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/lastcall/lastcall/infra/logging"
	"github.com/lastcall/lastcall/services/internal/jobstore"
)

// A Ticker is one process's way to the schedules. Package scheduler shows it as Client.
type Ticker struct {
	store    *jobstore.Store
	log      *slog.Logger
	outage   logging.Outage
	unknown  rate.Sometimes // paces the warnings
	declared []*declared
}

// New returns a ticker that has no declared schedules yet.
func New(store *jobstore.Store, log *slog.Logger) *Ticker {
	return &Ticker{
		store:   store,
		log:     log,
		outage:  logging.Outage{Log: log, What: "the scheduler"},
		unknown: rate.Sometimes{Interval: time.Minute},
	}
}

// Run implements the supervisor's Service.
func (t *Ticker) Run(ctx context.Context, ready func()) error {
	var all sync.WaitGroup
	for _, d := range t.declared {
		all.Go(func() { t.followDeclared(ctx, d) })
	}
	ready()
	t.followStored(ctx)
	all.Wait()
	return nil
}
