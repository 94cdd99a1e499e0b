// Package model tests limits, rates, orders, tenants and unique jobs on real workers.
//
// A play is a few acts. In each, clients submit, cancel and retry at random while workers
// are killed and drained. Then all that stops, no handler is let return, and every job
// that could run must start (calm.go). Then all jobs are let finish, tenants compete
// for a worker (fairness.go), and the ledger is searched for a broken promise (audit.go).
//
// The seed fixes the workers, the keys and the choices, but not how they interleave.
package model

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/lastcall/lastcall/infra/config"
	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/test/rig"
)

const (
	acts       = 4
	clients    = 3
	movesInAct = 35 // of each client
	calmSteps  = 12
)

type play struct {
	*ledger
	t        *testing.T
	seed     uint64
	dice     dice // the test goroutine's
	postgres rig.Postgres
	app      *app.App // the clients' way in; it runs no service
	world    world
	fleet    *fleet
}

// Play runs the model once. program is the folder worker, built.
func Play(t *testing.T, program string, seed uint64) {
	t.Logf("to play this again: go test -run TestTheModel . -model.seed %d", seed)
	p := &play{ledger: newLedger(), t: t, seed: seed, dice: newDice(seed, 0)}
	p.postgres = rig.NewPostgres(t, "-c", "fsync=off")
	redis := rig.NewRedis(t)
	p.connect(redis)
	p.world = newWorld(p.dice)
	p.fleet = newFleet(p, program, redis, p.directRuns())

	outageIn := p.dice.IntN(acts)
	for act := range acts {
		p.storm(act == outageIn)
		p.calm()
		p.failIfFaulty()
	}
	p.fleet.serveEverything()
	p.finish()
	p.contest()
	p.finish()
	p.fleet.stop()
	p.audit()
	p.failIfFaulty()
	t.Log(p.summary())
}

func (p *play) connect(redis rig.Redis) {
	cfg := config.Defaults()
	cfg.Env = config.Production
	cfg.DatabaseURL = rig.DatabaseURL(p.postgres.Port)
	cfg.RedisAddr = rig.Addr(redis.Port)
	var err error
	p.app, err = app.New(cfg, slog.New(slog.DiscardHandler), declareTypes)
	rig.Must(p.t, err)
	p.t.Cleanup(p.app.Close)
}

func declareTypes(a *app.App) error {
	for _, jobType := range types {
		a.Tasks.HandleFunc(jobType, func(context.Context, *asynq.Task) error { return nil })
	}
	return nil
}

// storm returns when the clients are done, and the servers and workers are up.
func (p *play) storm(withOutage bool) {
	p.setMood(stormy)
	var moving sync.WaitGroup
	defer moving.Wait()
	for range clients {
		c := client{play: p, dice: newDice(p.seed, p.dice.Uint64())}
		moving.Go(func() {
			for range movesInAct {
				c.move()
				time.Sleep(c.dice.upTo(40 * time.Millisecond))
			}
		})
	}
	for range 2 {
		time.Sleep(p.dice.upTo(400 * time.Millisecond))
		p.fleet.mishap()
	}
	if withOutage {
		p.restartPostgres()
	}
}

func (p *play) restartPostgres() {
	p.inOutage.Store(true) // until the calm, as a client may yet meet a closed connection
	p.postgres.Down()
	p.postgres.Up()
}

// calm holds all runs, and ends one at a time. After each, whatever can start must.
func (p *play) calm() {
	p.setMood(still)
	c := client{play: p, dice: newDice(p.seed, p.dice.Uint64())}
	p.awaitCalm()
	endTransaction := c.transact(true) // it may lock a unique job, which must hold up no other
	for range calmSteps {
		p.endOneRun(p.dice)
		p.awaitCalm()
	}
	endTransaction()
	c.meddle()
	p.awaitCalm()
	p.inOutage.Store(false)
}

// finish clears the way for every job, and waits until nothing is left of any.
func (p *play) finish() {
	p.setMood(kind)
	c := client{play: p, dice: p.dice}
	p.await("all jobs have finished", func(rows []row) []string {
		return append(c.clearTheWay(rows), p.unexplained(rows)...)
	})
	p.await("the keys have left nothing behind", func([]row) []string { return p.leftovers() })
}

func (p *play) failIfFaulty() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, fault := range p.faults[:min(len(p.faults), 5)] {
		p.t.Error(fault)
	}
	if len(p.faults) > 0 {
		p.t.Fatalf("%d faults in all", len(p.faults))
	}
}

// dice are one goroutine's random choices.
type dice struct{ *rand.Rand }

func newDice(seed, stream uint64) dice { return dice{rand.New(rand.NewPCG(seed, stream))} }

func (d dice) percent(chance int) bool { return d.IntN(100) < chance }

func (d dice) upTo(most time.Duration) time.Duration { return time.Duration(d.Int64N(int64(most))) }

func pick[T any](d dice, from ...T) T { return from[d.IntN(len(from))] }
