package app

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/hibiken/asynq"

	"github.com/lastcall/lastcall/infra/devservers"
	"github.com/lastcall/lastcall/services/internal/backlog"
	"github.com/lastcall/lastcall/services/internal/history"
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

// connect runs fn on the configured servers, or those of the runner that is up
// in this folder. The program's setup runs only if fn needs what it declares.
func (c *command) connect(needsSetup bool, fn func(context.Context, *App) error) error {
	if err := devservers.Find(&c.cfg); err != nil {
		return err
	}
	if !needsSetup {
		c.cfg.Services, c.setup = nil, func(*App) error { return nil }
	}
	a, err := c.build()
	if err != nil {
		return err
	}
	defer a.Close()
	ctx, cancel := context.WithTimeout(context.Background(), c.cfg.HealthCheckTimeout)
	defer cancel()
	return fn(ctx, a)
}

func (c *command) status() error {
	flags := flag.NewFlagSet("status", flag.ContinueOnError)
	asJSON := flags.Bool("json", false, "")
	if _, err := c.parse(flags, 0, 0); err != nil {
		return err
	}
	return c.connect(false, func(ctx context.Context, a *App) (err error) {
		var s state
		if s.Instances, s.Shutdowns, err = history.Recent(ctx, a.postgres.Own, 10); err != nil {
			return fmt.Errorf("cannot read Postgres: %w", err)
		}
		s.Backlog = a.backlog.Read(ctx)
		if s.PostgresErr != nil {
			return fmt.Errorf("cannot read Postgres: %w", s.PostgresErr)
		}
		if s.RedisErr != nil {
			return fmt.Errorf("cannot read Redis: %w", s.RedisErr)
		}
		if *asJSON {
			return json.NewEncoder(os.Stdout).Encode(s)
		}
		return s.print(os.Stdout)
	})
}

type state struct {
	Instances []history.Instance `json:"instances"`
	backlog.Backlog
	Shutdowns []history.Instance `json:"shutdowns"`
}

func (s state) print(out io.Writer) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	row := func(cells ...any) {
		for i, cell := range cells {
			text := strconv.Quote(fmt.Sprint(cell)) // a queue's name could hold anything
			fmt.Fprint(table, strings.Repeat("\t", min(i, 1)), strings.ReplaceAll(text[1:len(text)-1], `\"`, `"`))
		}
		fmt.Fprintln(table)
	}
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
	row("JOBS", "WAITING", "RUNNING", "SCHEDULED", "RETRYING", "FAILED", "OLDEST")
	for _, q := range s.Queues {
		jobs, name := q.Jobs, q.Name
		if jobs.Estimated {
			name += " (estimated)"
		}
		oldest := time.Duration(jobs.OldestSeconds) * time.Second
		row(name, jobs.Waiting, jobs.Running, jobs.Scheduled, jobs.Retrying, jobs.Failed, oldest)
	}
	for _, q := range s.Queues {
		if q.Unserved {
			row()
			row("No live worker serves " + q.Name + ", which has work waiting.")
		}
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
	if queues := c.cfg.WorkerQueues; *name != "default" && queues[*name] == 0 {
		return mistakef("unknown queue %q; the queues are %v", *name, queues.Names())
	}
	return c.connect(true, func(ctx context.Context, a *App) error {
		if err := a.handlers.Check(taskType, payload); err != nil {
			return mistake{err}
		}
		task, err := a.Queue.Enqueue(ctx, taskType, payload, asynq.Queue(*name))
		if err == nil {
			_, err = fmt.Println(task.ID)
		}
		return err
	})
}

func (c *command) health() error {
	addr := c.cfg.AdminAddr
	if c.cfg.Runs("api") {
		addr = c.cfg.Addr()
	}
	return c.connect(false, func(ctx context.Context, a *App) error {
		if addr != "" {
			if err := askReady(ctx, addr); err != nil {
				return err
			}
		}
		if err := a.postgres.Ping(ctx); err != nil {
			return fmt.Errorf("the database is down: %w", err)
		}
		if err := a.redis.Ping(ctx); err != nil {
			return fmt.Errorf("redis is down: %w", err)
		}
		_, err := fmt.Println("healthy")
		return err
	})
}

func askReady(ctx context.Context, addr string) error {
	host, port, _ := net.SplitHostPort(addr) // config has checked it
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+net.JoinHostPort(host, port)+"/readyz", nil)
	if err != nil {
		return err
	}
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request) // past any proxy
	if err != nil {
		return fmt.Errorf("the process does not answer: %w", err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the process is not ready: /readyz says %s", response.Status)
	}
	return nil
}
