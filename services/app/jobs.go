package app

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"

	"github.com/lastcall/lastcall/infra/devservers"
	"github.com/lastcall/lastcall/infra/postgres"
	"github.com/lastcall/lastcall/services/internal/jobhttp"
	"github.com/lastcall/lastcall/services/internal/jobstore"
)

func (c *command) jobs() error {
	if slices.ContainsFunc(c.args, isHelp) {
		return c.help()
	}
	if len(c.args) == 0 {
		return mistakef("jobs takes list, failures, show, retry or cancel; see `%s help`", programName())
	}
	verb := c.args[0]
	c.args = c.args[1:]
	switch verb {
	case "list":
		return c.jobsList()
	case "failures":
		return c.jobsFailures()
	case "show":
		return c.jobsShow()
	case "retry", "cancel":
		return c.jobsAct(jobstore.Verb(verb))
	}
	return mistakef("jobs takes list, failures, show, retry or cancel, and not %q; see `%s help`", verb, programName())
}

// filterFlags adds a flag for each field of a match. An empty value is refused, as a shell variable that
// is not set would otherwise match all jobs. So is a second one, which would replace the first.
func filterFlags(flags *flag.FlagSet) *jobstore.Match {
	m := &jobstore.Match{}
	for _, field := range m.Fields() {
		flags.Func(field.Name, "", func(value string) error {
			switch {
			case value == "":
				return errors.New("it must not be empty")
			case *field.Value != "":
				return errors.New("it may be given once")
			}
			*field.Value = value
			return nil
		})
	}
	return m
}

// withJobs calls fn once Postgres has answered. It needs no Redis, and runs the program's setup
// only if Postgres is not there without its resources.
func (c *command) withJobs(fn func(context.Context, *App, *jobstore.Store) error) error {
	if err := devservers.Find(&c.cfg); err != nil {
		return err
	}
	a, err := c.buildBare()
	if err != nil {
		return err
	}
	defer a.Close()
	if unreached := a.briefly(context.Background(), a.postgres.Own.PingContext); unreached != nil {
		unreached = fmt.Errorf("cannot reach Postgres: %w", unreached)
		if a, err = c.build(); err != nil {
			return unreached
		}
		defer a.Close()
		if len(a.resources) == 0 {
			return unreached
		}
	}
	return c.perform(a, nil, nil, func(ctx context.Context) error {
		defer a.Close() // ahead of the resources
		err := fn(ctx, a, (*jobstore.Store)(a.Jobs))
		switch {
		case errors.Is(err, jobstore.ErrInvalid):
			return mistake{err}
		case postgres.IsUndefined(err):
			return fmt.Errorf("the database is older than this build; run `%s migrate`: %w", programName(), err)
		case postgres.IsOutage(err):
			return fmt.Errorf("cannot use Postgres: %w", err)
		}
		return err
	})
}

func (c *command) jobsList() error {
	flags := flag.NewFlagSet("jobs list", flag.ContinueOnError)
	m := filterFlags(flags)
	limit := flags.Int("limit", jobstore.DefaultLimit, "")
	after := flags.String("after", "", "")
	asJSON := flags.Bool("json", false, "")
	if _, err := c.parse(flags, 0, 0); err != nil {
		return err
	}
	if err := m.Check(); err != nil {
		return mistake{err}
	}
	if *limit < 1 {
		return mistakef("--limit must be at least 1")
	}
	return c.withJobs(func(ctx context.Context, _ *App, store *jobstore.Store) error {
		page, err := findAll(ctx, store, *m, *after, *limit)
		switch {
		case err != nil:
			return err
		case *asJSON:
			return printJSON(page)
		case len(page.Jobs) == 0:
			fmt.Fprintf(os.Stderr, "There are no %s.\n", m)
			return nil
		}
		err = printJobs(os.Stdout, page.Jobs)
		if page.Next != "" {
			fmt.Fprintf(os.Stderr, "For more, raise --limit or add --after %s\n", page.Next)
		}
		return err
	})
}

// findAll goes on from page to page until it has so many jobs, or has searched all.
func findAll(ctx context.Context, store *jobstore.Store, m jobstore.Match, after string, limit int) (jobstore.Page, error) {
	const pageSize = 200
	all := jobstore.Page{Jobs: []jobstore.Summary{}, Next: after}
	progress := newProgressLine(os.Stderr)
	defer progress.clear()
	for searched := 0; ; {
		page, err := store.Find(ctx, m, all.Next, min(limit-len(all.Jobs), pageSize))
		if err != nil {
			return all, err
		}
		all.Jobs = append(all.Jobs, page.Jobs...)
		all.Next = page.Next
		if all.Next == "" || len(all.Jobs) == limit {
			return all, nil
		}
		searched += max(page.Searched, len(page.Jobs))
		progress.show(fmt.Sprintf("Found %s among %s jobs so far.", jobstore.Thousands(len(all.Jobs)), jobstore.Thousands(searched)))
	}
}

func (c *command) jobsFailures() error {
	flags := flag.NewFlagSet("jobs failures", flag.ContinueOnError)
	m := filterFlags(flags)
	asJSON := flags.Bool("json", false, "")
	if _, err := c.parse(flags, 0, 0); err != nil {
		return err
	}
	if m.State != "" && m.State != jobstore.StateFailed {
		return mistakef("jobs failures groups the failed jobs, and takes no other --status")
	}
	return c.withJobs(func(ctx context.Context, _ *App, store *jobstore.Store) error {
		failures, err := store.AllFailures(ctx, *m)
		switch {
		case err != nil:
			return err
		case *asJSON:
			return printJSON(failures)
		case len(failures.Groups) > 0:
			err = printFailures(os.Stdout, failures.Groups)
		default:
			m.State = jobstore.StateFailed
			fmt.Fprintf(os.Stderr, "There are no %s.\n", m)
		}
		if failures.Partial {
			fmt.Fprintf(os.Stderr, "These are the largest %d groups; add a filter for others.\n", len(failures.Groups))
		}
		return err
	})
}

func (c *command) jobsShow() error {
	flags := flag.NewFlagSet("jobs show", flag.ContinueOnError)
	asJSON := flags.Bool("json", false, "")
	args, err := c.parse(flags, 1, 1)
	if err != nil {
		return err
	}
	return c.withJobs(func(ctx context.Context, _ *App, store *jobstore.Store) error {
		detail, err := store.Detail(ctx, jobstore.IDIn(args[0]))
		switch {
		case err != nil:
			return fmt.Errorf("%s: %w", asText(args[0]), err)
		case *asJSON:
			return printJSON(jobhttp.DetailOf(detail))
		}
		return printDetail(os.Stdout, detail)
	})
}

func printJSON[T any](value T) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	_, err = fmt.Println(asJSONText(string(text)))
	return err
}
