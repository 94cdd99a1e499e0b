// Worker is the model's program. Its handler does as the model says.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"os"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/jobs"
	"github.com/lastcall/lastcall/services/worker"
	"github.com/lastcall/lastcall/test/model/wire"
)

type puppet struct {
	Socket string
	Name   string
	Types  []string

	app *app.App
}

func main() { os.Exit(app.Main(setup)) }

func setup(a *app.App) error {
	p := &puppet{app: a}
	if err := a.Settings(p); err != nil {
		return err
	}
	for _, jobType := range p.Types {
		worker.Handle(a.Tasks, jobType, p.handle)
	}
	return nil
}

func (p *puppet) handle(ctx context.Context, payload wire.Payload) error {
	start := wire.Start{At: time.Now(), Worker: p.Name, PID: os.Getpid(), Serial: payload.Serial}
	start.Padding = len(payload.Padding)
	start.Job, _ = jobs.Current(ctx)
	start.Last = worker.Current(ctx).Last
	verdict, err := p.ask(ctx, start)
	if err != nil {
		return err
	}

	failure := errors.New("the model said so")
	switch verdict.Ending {
	case wire.CompleteInTx:
		_ = p.app.Tx(ctx, func(tx *sqlx.Tx) error { return jobs.Complete(ctx, tx, nil) }) // else the return does it
	case wire.Retry:
		return jobs.RetryAfter(failure, verdict.Delay)
	case wire.Snooze:
		return jobs.Snooze(verdict.Delay)
	case wire.Yield:
		return jobs.Yield(ctx, 1)
	case wire.Fail:
		return jobs.GiveUp(failure)
	}
	return nil
}

// ask returns only on the model's word, so the run lasts at least as long as its ledger says.
func (p *puppet) ask(ctx context.Context, start wire.Start) (verdict wire.Verdict, err error) {
	conn, err := net.Dial("unix", p.Socket)
	if err != nil {
		return verdict, err
	}
	defer conn.Close()
	out := json.NewEncoder(conn)
	if err := out.Encode(start); err != nil {
		return verdict, err
	}
	go func() {
		select {
		case <-ctx.Done():
		case <-worker.Draining(ctx):
		}
		_ = out.Encode(wire.Notice{}) // the run may be over
	}()
	err = json.NewDecoder(conn).Decode(&verdict)
	return verdict, err
}
