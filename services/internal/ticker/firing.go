package ticker

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/lastcall/lastcall/infra/postgres"
	"github.com/lastcall/lastcall/services/internal/jobstore"
)

// named is the most names in one line of the log.
const named = 10

// A firing is what one schedule, declared or stored, does in one transaction.
type firing struct {
	Entry
	before  jobstore.Standing
	ticks   []time.Time          // that are due, in order
	job     *jobstore.Submission // each tick submits a copy
	dropped bool                 // more were missed than CatchUp allows
	skipped bool                 // it wants no overlap, and its last job has not ended
	lastJob string               // once it has submitted any
	err     error                // why it could not fire
}

// findTicks takes the latest of the ticks up to now. Those before them are dropped.
func (f *firing) findTicks(next timetable, now time.Time) {
	if f.CatchUp <= 1 {
		f.ticks = next.latest(1, f.before.LastTick, now)
		return
	}
	f.ticks = next.latest(f.CatchUp+1, f.before.LastTick, now)
	f.dropped = len(f.ticks) > f.CatchUp
	if f.dropped {
		f.ticks = f.ticks[1:]
	}
}

// after is how far the schedule has come.
func (f *firing) after() jobstore.Standing {
	standing := f.before
	if f.err == nil && len(f.ticks) > 0 {
		standing.LastTick = f.ticks[len(f.ticks)-1]
	}
	if f.lastJob != "" {
		standing.LastJob = f.lastJob
	}
	return standing
}

// skipOverlaps is a statement of its own, so that it sees the job of whoever held a row's lock last.
func skipOverlaps(ctx context.Context, tx jobstore.TickTx, firings []*firing) error {
	var lastJobs []string
	for _, f := range firings {
		if f.mayOverlap() {
			lastJobs = append(lastJobs, f.before.LastJob)
		}
	}
	unfinished, err := tx.Unfinished(ctx, lastJobs)
	for _, f := range firings {
		f.skipped = f.mayOverlap() && slices.Contains(unfinished, f.before.LastJob)
	}
	return err
}

func (f *firing) mayOverlap() bool { return f.NoOverlap && len(f.ticks) > 0 && f.before.LastJob != "" }

// submit stores the jobs of all the firings in one call.
func submit(ctx context.Context, firings []*firing, store func(context.Context, []*jobstore.Submission) error) error {
	var all []*jobstore.Submission
	last := map[*firing]*jobstore.Submission{}
	for _, f := range firings {
		if f.skipped {
			continue
		}
		for _, tick := range f.ticks {
			last[f] = f.jobFor(tick, f.job)
			all = append(all, last[f])
		}
	}
	if len(all) == 0 {
		return nil
	}
	if err := store(ctx, all); err != nil {
		return err
	}
	for f, job := range last {
		f.lastJob = job.ID
	}
	return nil
}

// report logs the ticks that did not become jobs, with at most one line of each kind.
func (t *Ticker) report(ctx context.Context, firings []*firing) {
	say := func(level slog.Level, message string, applies func(*firing) bool) {
		var names []string
		var cause error
		for _, f := range firings {
			if applies(f) {
				names = append(names, f.Name)
				cause = cmp.Or(cause, f.err)
			}
		}
		if len(names) == 0 {
			return
		}
		attrs := []any{"schedules", names[:min(len(names), named)], "count", len(names)}
		if cause != nil {
			attrs = append(attrs, "error", cause)
		}
		t.log.Log(ctx, level, message, attrs...)
	}
	say(slog.LevelError, "schedule cannot fire", (*firing).isBroken)
	say(slog.LevelWarn, "missed ticks dropped, as they are more than CatchUp",
		func(f *firing) bool { return f.dropped && f.err == nil })
	say(slog.LevelInfo, "tick skipped, as the last job has not ended", func(f *firing) bool { return f.skipped })
}

// isBroken is false of one that only met a lock.
func (f *firing) isBroken() bool { return f.err != nil && !postgres.IsLocked(f.err) }
