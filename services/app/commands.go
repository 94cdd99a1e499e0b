package app

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/hibiken/asynq"

	"github.com/lastcall/lastcall/infra/devservers"
	"github.com/lastcall/lastcall/services/internal/backlog"
	"github.com/lastcall/lastcall/services/internal/history"
	"github.com/lastcall/lastcall/services/internal/ticker"
)

// parse reads flags wherever they stand, and returns the other arguments.
func (c *command) parse(flags *flag.FlagSet, atLeast, atMost int) (rest []string, err error) {
	flags.SetOutput(io.Discard)
	for args := c.args; err == nil && len(args) > 0; args = flags.Args()[min(1, flags.NArg()):] {
		if err = flags.Parse(args); flags.NArg() > 0 {
			rest = append(rest, flags.Arg(0))
		}
	}
	if err == nil && (len(rest) < atLeast || len(rest) > atMost) {
		err = errors.New("wrong number of arguments")
	}
	if err != nil {
		return nil, mistakef("%s: %w; see `%s help`", flags.Name(), err, programName())
	}
	return rest, nil
}

// buildBare builds an app that reaches the servers, without the program's setup.
func (c *command) buildBare() (*App, error) {
	bare := *c
	bare.cfg.Services = nil // this and the next may name what only setup declares
	bare.cfg.WorkerQueueLimits = nil
	bare.setup = func(*App) error { return nil }
	return bare.build()
}

// briefly gives fn HEALTH_CHECK_TIMEOUT.
func (a *App) briefly(ctx context.Context, fn func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, a.Config.HealthCheckTimeout)
	defer cancel()
	return fn(ctx)
}

// throughResources is for a command that may run beside a live process, whose
// sidecar has the port. So it starts its own only once a server has not answered.
func (c *command) throughResources(a *App, fn func(context.Context) error) error {
	return c.perform(a, nil, nil, func(ctx context.Context) error {
		defer a.Close() // ahead of the resources
		return a.briefly(ctx, fn)
	})
}

func (c *command) status() error {
	flags := flag.NewFlagSet("status", flag.ContinueOnError)
	asJSON := flags.Bool("json", false, "")
	if _, err := c.parse(flags, 0, 0); err != nil {
		return err
	}
	if err := devservers.Find(&c.cfg); err != nil {
		return err
	}
	var s state
	err := c.read(s.read)
	switch {
	case err != nil:
		return err
	case *asJSON:
		return json.NewEncoder(os.Stdout).Encode(s)
	default:
		return s.print(os.Stdout)
	}
}

// read calls fn without the program's setup and, if that fails, once more with
// the program's resources up.
func (c *command) read(fn func(context.Context, *App) error) error {
	bare, err := c.buildBare()
	if err != nil {
		return err
	}
	readErr := bare.briefly(context.Background(), func(ctx context.Context) error { return fn(ctx, bare) })
	bare.Close()
	if readErr == nil {
		return nil
	}
	a, err := c.build()
	if err != nil {
		return readErr
	}
	defer a.Close()
	if len(a.resources) == 0 {
		return readErr
	}
	return c.throughResources(a, func(ctx context.Context) error { return fn(ctx, a) })
}

type state struct {
	Instances []history.Instance `json:"instances"`
	backlog.Backlog
	Shutdowns []history.Instance `json:"shutdowns"`
	Schedules ticker.Overview    `json:"schedules"`
}

func (s *state) read(ctx context.Context, a *App) (err error) {
	if s.Instances, s.Shutdowns, err = history.Recent(ctx, a.postgres.Own, 10); err != nil {
		return fmt.Errorf("cannot read Postgres: %w", err)
	}
	if s.Schedules, err = a.ticker.Overview(ctx, 10); err != nil {
		return fmt.Errorf("cannot read Postgres: %w", err)
	}
	s.Backlog = a.backlog.Read(ctx)
	if s.PostgresErr != nil {
		return fmt.Errorf("cannot read Postgres: %w", s.PostgresErr)
	}
	if s.RedisErr != nil {
		return fmt.Errorf("cannot read Redis: %w", s.RedisErr)
	}
	return nil
}

func (s *state) print(out io.Writer) error {
	table := newTable(out)
	row := table.row
	since := func(t time.Time) time.Duration { return max(time.Since(t), 0).Round(time.Second) }

	row("INSTANCE", "VERSION", "SERVICES", "UP")
	for _, i := range s.Instances {
		row(i.Name, i.Version, strings.Join(i.Services, ", "), since(i.StartedAt))
	}
	row()
	row("QUEUE", "PENDING", "ACTIVE", "SCHEDULED", "RETRY", "ARCHIVED", "OLDEST", "PAUSED")
	for _, q := range s.Queues {
		row(q.Name, q.Pending, q.Active, q.Scheduled, q.Retry, q.Archived, time.Duration(q.OldestSeconds)*time.Second, q.Paused)
	}
	row()
	row("JOBS", "WAITING", "RUNNING", "SCHEDULED", "RETRYING", "FAILED", "OLDEST", "HELD")
	for _, q := range s.Queues {
		jobs, name := q.Jobs, q.Name
		if jobs.Estimated {
			name += " (estimated)"
		}
		oldest := time.Duration(jobs.OldestSeconds) * time.Second
		row(name, jobs.Waiting, jobs.Running, jobs.Scheduled, jobs.Retrying, jobs.Failed, oldest, jobs.Held)
	}
	for _, q := range s.Queues {
		if q.Unserved {
			row()
			row("No live worker serves " + q.Name + ", which has work waiting.")
		}
	}
	if schedules := s.Schedules; schedules.Stored > 0 {
		row()
		row("SCHEDULE", "WHEN", "TYPE", "NEXT", "PROBLEM")
		for _, next := range schedules.Soonest {
			row(next.Name, next.Spec+" "+next.Zone, next.Type, next.Next.UTC().Format(time.RFC3339), next.Problem)
		}
		row(fmt.Sprintf("%d stored, %d stuck", schedules.Stored, schedules.Stuck))
	}
	row()
	row("SHUTDOWN", "VERSION", "AGO", "CAUSE")
	for _, i := range s.Shutdowns {
		if i.Shutdown == nil {
			row(i.Name, i.Version, since(i.SeenAt), "died without a report")
			continue
		}
		row(i.Name, i.Version, since(i.SeenAt), i.Shutdown.Cause)
		for _, d := range i.Shutdown.Drains {
			row("", "", "", "  "+d.Service+": "+d.String())
		}
	}
	return table.Flush()
}

func (c *command) enqueue() error {
	flags := flag.NewFlagSet("enqueue", flag.ContinueOnError)
	name := flags.String("queue", "default", "")
	args, err := c.parse(flags, 1, 2)
	if err != nil {
		return err
	}
	taskType, payload := args[0], []byte(strings.Join(args[1:], ""))
	if len(payload) > 0 && !json.Valid(payload) {
		return mistakef("the payload is not valid JSON")
	}
	if err := devservers.Find(&c.cfg); err != nil {
		return err
	}
	a, err := c.build()
	if err != nil {
		return err
	}
	defer a.Close()
	if queues := a.Config.WorkerQueues; *name != "default" && queues[*name] == 0 {
		return mistakef("unknown queue %q; the queues are %v", *name, queues.Names())
	}
	if err := a.handlers.Check(taskType, payload); err != nil {
		return mistake{err}
	}
	enqueue := func(ctx context.Context) error {
		task, err := a.Queue.Enqueue(ctx, taskType, payload, asynq.Queue(*name))
		if err == nil {
			_, err = fmt.Println(task.ID)
		}
		return err
	}
	// A failed enqueue may have been stored, so a ping finds the way.
	if len(a.resources) > 0 && a.briefly(context.Background(), a.redis.Ping) != nil {
		return c.throughResources(a, enqueue)
	}
	return a.briefly(context.Background(), enqueue)
}
