// Longwork is the program of the test of long work, and of the benchmark of children.
package main

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/jobs"
	"github.com/lastcall/lastcall/services/ping"
)

type program struct {
	*app.App
	parts *jobs.Type[int]
	pings *jobs.Type[ping.Payload]
}

func main() { os.Exit(app.Main(setup)) }

func setup(a *app.App) error {
	p := &program{App: a}
	once := jobs.MaxAttempts(1) // neither a restart nor a kill may spend an attempt
	jobs.Define(a.Jobs, "report", p.report, once)
	p.parts = jobs.Define(a.Jobs, "part", p.part, once)

	jobs.Define(a.Jobs, "pings:gather", p.gatherPings)
	jobs.Define(a.Jobs, "pings:submit", p.submitPings)
	p.pings = jobs.Define(a.Jobs, ping.Type, ping.Work)

	a.Router.HandleFunc("/who", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, "pid=%d", os.Getpid()) })
	return nil
}

// report has ten steps, a sleep, so many children, and ten more steps. Its result is
// how many children came back in their places.
func (p *program) report(ctx context.Context, parts int) error {
	if err := p.tenSteps(ctx, "before"); err != nil {
		return err
	}
	if err := jobs.Sleep(ctx, "rest", time.Second); err != nil {
		return err
	}
	numbers := make([]int, parts)
	for i := range numbers {
		numbers[i] = i
	}
	children, err := p.parts.Gather(ctx, "parts", numbers)
	if err != nil {
		return err
	}
	if err := p.tenSteps(ctx, "after"); err != nil {
		return err
	}
	inPlace := 0
	for i, child := range children {
		if string(child.Result) == strconv.Itoa(i) {
			inPlace++
		}
	}
	return jobs.SetResult(ctx, inPlace)
}

func (p *program) tenSteps(ctx context.Context, when string) error {
	for i := range 10 {
		name := fmt.Sprint(when, " ", i)
		_, err := jobs.StepTx(ctx, name, func(ctx context.Context, tx *sqlx.Tx) (int, error) {
			return i, leaveEffect(ctx, tx, name)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *program) part(ctx context.Context, number int) error {
	return p.Tx(ctx, func(tx *sqlx.Tx) error {
		if err := leaveEffect(ctx, tx, fmt.Sprint("part ", number)); err != nil {
			return err
		}
		return jobs.Complete(ctx, tx, number)
	})
}

// leaveEffect takes a while, so that most kills fall within a transaction.
func leaveEffect(ctx context.Context, tx *sqlx.Tx, name string) error {
	_, err := tx.ExecContext(ctx, "INSERT INTO effects SELECT $1, $2 FROM pg_sleep(0.08)", name, os.Getpid())
	return err
}

var aPing = ping.Payload{Message: strings.Repeat("x", 84)}

func (p *program) gatherPings(ctx context.Context, n int) error {
	_, err := p.pings.Gather(ctx, "pings", slices.Repeat([]ping.Payload{aPing}, n))
	return err
}

func (p *program) submitPings(ctx context.Context, n int) error {
	_, err := p.Jobs.SubmitMany(ctx, slices.Repeat([]jobs.Draft{p.pings.Draft(aPing)}, n))
	return err
}
