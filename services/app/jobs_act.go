package app

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"os"
	"strings"

	"github.com/mattn/go-isatty"

	"github.com/lastcall/lastcall/services/internal/jobstore"
	"github.com/lastcall/lastcall/services/jobs"
)

// jobsAct retries or cancels the jobs that are named, or all that match.
func (c *command) jobsAct(verb jobstore.Verb) error {
	flags := flag.NewFlagSet("jobs "+string(verb), flag.ContinueOnError)
	m := filterFlags(flags)
	yes := flags.Bool("yes", false, "")
	asJSON := flags.Bool("json", false, "")
	ids, err := c.parse(flags, 0, math.MaxInt)
	if err != nil {
		return err
	}
	switch err := m.Check(); {
	case err != nil:
		return mistake{err}
	case len(ids) == 0 && *m == jobstore.Match{}:
		return mistakef("jobs %s needs an ID, or a filter such as --status failed", verb)
	case len(ids) > 0 && *m != jobstore.Match{State: m.State}:
		return mistakef("jobs %s takes IDs or a filter, not both; only --status may go with IDs", verb)
	case len(ids) > 0:
		return c.withJobs(func(ctx context.Context, _ *App, store *jobstore.Store) error {
			return actOnEach(ctx, store, verb, ids, m.State, *asJSON)
		})
	}

	isAboutFailures := verb == jobstore.VerbRetry || m.Kind != "" || m.Blocks != ""
	if isAboutFailures {
		m.State = cmp.Or(m.State, jobstore.StateFailed)
	} else {
		m.State = cmp.Or(m.State, jobstore.StatePending)
	}
	if err := verb.CheckMany(*m); err != nil {
		return mistake{err}
	}
	if !*yes && !isatty.IsTerminal(os.Stdin.Fd()) {
		return mistakef("this would %s all %s, and has no terminal to ask on; pass --yes", verb, m)
	}
	return c.withJobs(func(ctx context.Context, a *App, _ *jobstore.Store) error {
		action, err := a.actions.SelectJobs(ctx, verb, *m)
		if err != nil {
			return err
		}
		if !*yes && action.Total > 0 {
			if err := confirm(ctx, action.Question()); err != nil {
				return err
			}
		}
		return a.carryOut(ctx, action, *asJSON)
	})
}

// actOnEach goes on after a job that refuses, and returns the errors of all that did.
func actOnEach(
	ctx context.Context, store *jobstore.Store, verb jobstore.Verb, ids []string, seen jobstore.JobState, asJSON bool,
) error {
	var failures []error
	for _, id := range ids {
		job, err := store.Act(ctx, verb, id, string(seen))
		isRefusal := errors.Is(err, jobstore.ErrConflict) || errors.Is(err, jobstore.ErrNotFound)
		switch {
		case err != nil:
			err = fmt.Errorf("%s: %w", asText(id), err)
		case asJSON:
			err = printJSON(jobs.Job(job))
		default:
			_, err = fmt.Printf("%s is now %s\n", job.ID, job.Status)
		}
		failures = append(failures, err)
		if err != nil && !isRefusal {
			break
		}
	}
	return errors.Join(failures...)
}

// carryOut performs an action with its progress, and reports it. A signal stops it.
func (a *App) carryOut(ctx context.Context, action jobstore.Action, asJSON bool) error {
	id := action.ID
	progress := newProgressLine(os.Stderr)
	action, err := a.actions.Perform(ctx, id, func(action jobstore.Action) { progress.show(action.Report()) })
	progress.clear()
	if ctx.Err() != nil {
		action, err = a.actions.Stop(context.WithoutCancel(ctx), id)
	}
	switch {
	case errors.Is(err, jobstore.ErrConflict):
		return err
	case err != nil:
		return fmt.Errorf("%w\nthe action %s may be under way, and then the running processes will finish it", err, id)
	case asJSON:
		err = printJSON(action)
	case action.Total == 0:
		_, err = fmt.Printf("There are no %s.\n", action.Subject)
	default:
		_, err = fmt.Print(reportOf(action))
	}
	if err == nil && action.Phase == jobstore.Stopped {
		return ExitCode(1)
	}
	return err
}

func reportOf(action jobstore.Action) string {
	report := action.Report() + "\n"
	if len(action.SkippedIDs) > 0 {
		heading := "Skipped:"
		if len(action.SkippedIDs) < action.Handled()-action.Done {
			heading = "The first that were skipped:"
		}
		report += heading + "\n  " + strings.Join(action.SkippedIDs, "\n  ") + "\n"
	}
	if action.More {
		report += "More may match than one action takes; run it again for those.\n"
	}
	return report
}
