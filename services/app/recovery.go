package app

import (
	"context"
	"time"

	"github.com/lastcall/lastcall/infra/logging"
	"github.com/lastcall/lastcall/infra/queue"
	"github.com/lastcall/lastcall/infra/wait"
	"github.com/lastcall/lastcall/services/internal/history"
	"github.com/lastcall/lastcall/services/internal/jobstore"
	"github.com/lastcall/lastcall/services/internal/singleton"
	"github.com/lastcall/lastcall/supervisor"
)

const (
	recoveryTimeout = 3 * time.Second // of one try
	recoveryRetry   = 250 * time.Millisecond
)

// recovery runs under a parent, whatever SERVICES says.
func (p parts) recovery() children {
	if p.launch.dead == nil {
		return nil
	}
	const name = "crash recovery" // with a space, as no name of the program's has
	return quick(name, supervisor.Func(p.recoverDead))
}

// recoverDead frees all that each dead instance held, until ctx ends. The steps
// are retried apart, so that a server that is away holds up only its own. What is
// left undone is freed when its lease ends. Nothing waits for the steps, as a call
// to a frozen Redis ends only when its pool closes.
func (p parts) recoverDead(ctx context.Context, ready func()) error {
	ready()
	outage := &logging.Outage{Log: p.Log, What: "recovering the work of a dead process"}
	for {
		select {
		case <-ctx.Done():
			return nil
		case dead := <-p.launch.dead: // it never closes
			for _, step := range p.recoverySteps(dead) {
				go step.retry(ctx, outage)
			}
		}
	}
}

// A recoveryStep is safe to repeat, also in two processes at once.
type recoveryStep func(context.Context) error

func (a *App) recoverySteps(dead string) []recoveryStep {
	return []recoveryStep{
		func(ctx context.Context) error { return queue.Recover(ctx, a.redis.Own.Client, dead, a.Log) },
		func(ctx context.Context) error { return (*jobstore.Store)(a.Jobs).MarkDead(ctx, dead) },
		func(ctx context.Context) error { return singleton.ReleaseAll(ctx, a.postgres.Own, dead) },
		func(ctx context.Context) error { return history.MarkDead(ctx, a.postgres.Own, dead) },
	}
}

func (step recoveryStep) retry(ctx context.Context, outage *logging.Outage) {
	for {
		try, cancel := context.WithTimeout(ctx, recoveryTimeout)
		err := step(try)
		cancel()
		if ctx.Err() != nil || outage.Note(err) || !wait.For(ctx, recoveryRetry) {
			return
		}
	}
}
