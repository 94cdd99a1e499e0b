package backlog

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/lastcall/lastcall/infra/logging"
	"github.com/lastcall/lastcall/infra/wait"
)

const (
	checkEvery = 10 * time.Second
	warnEvery  = 5 * time.Minute

	// unservedAfter is how long work must have waited. Less may be a deploy.
	unservedAfter = 5 * time.Second
)

// Upkeep is the service that warns of unserved queues, carries out operators' actions, and deletes old jobs.
type Upkeep struct {
	Reader    *Reader
	Actions   *Actions
	Retention time.Duration // zero leaves the deleting to other processes
	Log       *slog.Logger
}

// Run implements the supervisor's Service.
func (u *Upkeep) Run(ctx context.Context, ready func()) error {
	var loops sync.WaitGroup
	loops.Go(func() { u.warn(ctx) })
	loops.Go(func() { u.Actions.run(ctx) })
	if u.Retention > 0 {
		loops.Go(func() { u.prune(ctx) })
	}
	ready()
	loops.Wait()
	return nil
}

func (u *Upkeep) warn(ctx context.Context) {
	warned := map[string]time.Time{}
	for wait.For(ctx, checkEvery) {
		read := make(chan Backlog, 1)
		go func() { // go-redis outlasts a cancellation, and the exit must not wait for it
			ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
			defer cancel()
			read <- u.Reader.Read(ctx)
		}()
		select {
		case backlog := <-read:
			for _, q := range backlog.Queues {
				if q.Unserved && q.LongestWait() > unservedAfter.Seconds() && time.Since(warned[q.Name]) > warnEvery {
					warned[q.Name] = time.Now()
					u.Log.Warn("no live worker serves this queue; add it to WORKER_QUEUES", "queue", q.Name)
				}
			}
		case <-ctx.Done():
		}
	}
}

func (u *Upkeep) prune(ctx context.Context) {
	const soon = 2 * time.Second
	outage := logging.Outage{Log: u.Log, What: "deleting old jobs"}
	for rest := soon; wait.For(ctx, rest); {
		more, err := u.Reader.Jobs.Prune(ctx, u.Retention)
		if err == nil {
			err = u.Reader.Jobs.Sweep(ctx)
		}
		rest = soon
		if ctx.Err() == nil && outage.Note(err) && !more {
			rest = min(max(u.Retention, soon), time.Minute)
		}
	}
}
