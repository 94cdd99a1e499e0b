package app

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/lastcall/lastcall/services/internal/jobstore"
)

// noteLength is how much of an error a table shows.
const noteLength = 100

func printJobs(out io.Writer, jobs []jobstore.Summary) error {
	table := newTable(out)
	table.row("ID", "STATE", "TYPE", "QUEUE", "TENANT", "ATTEMPTS", "TIME", "NOTE")
	for _, job := range jobs {
		note := job.LastError
		switch {
		case job.WaitingFor != "":
			note = "waits for " + job.WaitingFor
		case job.State == jobstore.StateCompleted:
			note = ""
		}
		attempts := fmt.Sprint(job.Attempts, "/", job.MaxAttempts)
		table.row(job.ID, job.State, job.Type, job.Queue, cmp.Or(job.Tenant, "-"), attempts,
			stamp(timeOf(job)), jobstore.Clip(note, noteLength))
	}
	return table.Flush()
}

// timeOf is when a job ended, or else when it started, or else when it is due.
func timeOf(job jobstore.Summary) *time.Time {
	if job.State == jobstore.StateRunning {
		return job.StartedAt
	}
	return cmp.Or(job.FinishedAt, &job.RunAt)
}

// stamp has a dash for no time, and for that of a parent that waits for its children.
func stamp(t *time.Time) string {
	if t == nil || t.UTC().Year() == 9999 {
		return "-"
	}
	return t.UTC().Format(time.RFC3339)
}

func printFailures(out io.Writer, groups []jobstore.FailureGroup) error {
	table := newTable(out)
	table.row("JOBS", "TYPE", "KIND", "LAST", "ERROR")
	for _, g := range groups {
		table.row(g.Total, g.Type, g.Kind, stamp(&g.LastAt), jobstore.Clip(g.Error, noteLength))
	}
	return table.Flush()
}

func printDetail(out io.Writer, d jobstore.Detail) error {
	table := newTable(out)
	field := func(name, value string) {
		if value != "" && value != "-" {
			table.row(name, value)
		}
	}
	field("ID", d.ID)
	field("State", string(d.State))
	field("Type", d.Type)
	field("Queue", d.Queue)
	field("Attempts", fmt.Sprint(d.Attempts, " of ", d.MaxAttempts))
	field("Runs on", d.Instance)
	field("Waits for", d.WaitingFor)
	if d.Progress.Total != 0 || d.Progress.Done != 0 {
		field("Progress", fmt.Sprint(d.Progress.Done, " of ", d.Progress.Total))
	}
	field("Created", stamp(&d.CreatedAt))
	if d.Status == jobstore.Pending {
		field("Due", stamp(&d.RunAt))
	}
	field("Started", stamp(d.StartedAt))
	field("Finished", stamp(d.FinishedAt))
	field("Tenant", d.Tenant)
	field("Keys", strings.Join(d.Keys, ", "))
	field("Unique key", d.Unique)
	field("Idempotency key", d.IdempotencyKey)
	field("Parent", d.Parent)
	field("Failure hook", d.FailureHook)

	table.section("Payload", jobstore.Readable(d.Payload))
	table.section("Result", jobstore.Readable(d.Result))
	table.section("Checkpoint", jobstore.Readable(d.Checkpoint))
	printGathers(table, d.Gathers)
	printSteps(table, d.Steps, d.StepCount)
	for _, run := range d.Runs {
		table.row()
		table.row(describeRun(run))
		table.block(run.Error)
		table.block(run.Stack)
	}
	return table.Flush()
}

func printGathers(table table, gathers []jobstore.GatherSummary) {
	if len(gathers) == 0 {
		return
	}
	table.row()
	table.row("CHILDREN", "TOTAL", "ENDED", "FAILED")
	for _, g := range gathers {
		table.row(g.Name, g.Total, g.Ended, g.Failed)
	}
}

func printSteps(table table, steps []jobstore.StepSummary, total int) {
	if len(steps) == 0 {
		return
	}
	table.row()
	table.row("STEP", "RUN", "RESULT")
	for _, step := range steps {
		result := jobstore.Preview(string(step.Result), noteLength)
		switch {
		case step.WakeAt != nil:
			result = "a sleep until " + stamp(step.WakeAt)
		case step.TooLarge:
			result = "too large to show"
		}
		table.row(step.Name, step.Run, result)
	}
	if total > len(steps) {
		table.row(fmt.Sprint("and ", total-len(steps), " more"))
	}
}

func describeRun(run jobstore.Attempt) string {
	text := fmt.Sprintf("Run %d, attempt %d: %s", run.Run, run.Number, run.Outcome)
	if run.StartedAt != nil {
		text += "; started " + stamp(run.StartedAt)
	}
	if run.Instance != "" {
		text += " on " + run.Instance
	}
	if run.StartedAt != nil && run.EndedAt != nil {
		text += "; took " + run.EndedAt.Sub(*run.StartedAt).Round(time.Millisecond).String()
	}
	return text
}
