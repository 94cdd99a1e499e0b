// Stepworker is a program whose ping is a job of five steps that do nothing.
package main

import (
	"context"
	"os"

	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/jobs"
	"github.com/lastcall/lastcall/services/ping"
)

func main() { os.Exit(app.Main(setup)) }

func setup(a *app.App) error {
	jobs.Define(a.Jobs, ping.Type, fiveSteps)
	return nil
}

type payload struct {
	Message string `json:"message"`
}

func fiveSteps(ctx context.Context, _ payload) error {
	for i, name := range []string{"a", "b", "c", "d", "e"} {
		if _, err := jobs.Step(ctx, name, func(context.Context) (int, error) { return i, nil }); err != nil {
			return err
		}
	}
	return nil
}
