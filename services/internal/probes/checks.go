package probes

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/lastcall/lastcall/infra/logging"
)

// A Check asks whether one thing works.
type Check struct {
	Name string
	Ask  func(context.Context) error

	flight flight[struct{}]
	outage *logging.Outage // nil if its failures are logged elsewhere
}

// NewCheck returns a check whose failures go to the log.
func NewCheck(name string, ask func(context.Context) error, log *slog.Logger) *Check {
	return &Check{Name: name, Ask: ask, outage: &logging.Outage{Log: log, What: "the check " + name}}
}

// A Result is the answer of a check. Err is for operators only.
type Result struct {
	Name string
	Err  error
}

// Run runs checks side by side, and returns their results within the timeout.
func Run(checks []*Check, timeout time.Duration) []Result {
	results := make([]Result, len(checks))
	var all sync.WaitGroup
	for i, check := range checks {
		all.Go(func() { results[i] = Result{check.Name, check.run(timeout)} })
	}
	all.Wait()
	return results
}

func (c *Check) run(timeout time.Duration) error {
	_, err := c.flight.do(timeout, func(ctx context.Context) (struct{}, error) { return struct{}{}, c.Ask(ctx) })
	if c.outage != nil {
		c.outage.Note(err)
	}
	return err
}

// The states of a check, as anyone may see them.
const (
	Up   = "up"
	Down = "down"
)

func states(results []Result) (byName map[string]string, allUp bool) {
	byName, allUp = map[string]string{}, true
	for _, result := range results {
		byName[result.Name] = Up
		if result.Err != nil {
			byName[result.Name] = Down
			allUp = false
		}
	}
	return byName, allUp
}
