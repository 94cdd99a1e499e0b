package backlog

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/lastcall/lastcall/infra/queue"
	"github.com/lastcall/lastcall/infra/wait"
	"github.com/lastcall/lastcall/services/internal/jobstore"
)

const (
	// adoptEvery is how often a process looks for an action whose driver has been silent for adoptAfter.
	adoptEvery = 5 * time.Second
	adoptAfter = 5 * time.Second

	pruneActionsEvery = time.Minute

	// lockedRest is the wait before another pass over the jobs that were locked.
	lockedRest = 500 * time.Millisecond
)

// Actions retries or cancels all jobs or tasks that match a filter. What matches is stored first, and
// only that is touched once an operator has confirmed it. Any process can show an action, or finish it.
type Actions struct {
	queue     *queue.Client
	jobs      *jobstore.Store
	log       *slog.Logger
	confirmed chan struct{}
}

// NewActions returns Actions that [Upkeep] or [Actions.Perform] carries out.
func NewActions(tasks *queue.Client, jobs *jobstore.Store, log *slog.Logger) *Actions {
	return &Actions{queue: tasks, jobs: jobs, log: log, confirmed: make(chan struct{}, 1)}
}

// SelectJobs proposes an action on the jobs that match now.
func (a *Actions) SelectJobs(ctx context.Context, verb jobstore.Verb, m jobstore.Match) (jobstore.Action, error) {
	return a.jobs.SelectJobs(ctx, verb, m)
}

// SelectTasks proposes an action on the tasks that match now. To cancel a task is to delete it.
func (a *Actions) SelectTasks(ctx context.Context, verb jobstore.Verb, m queue.TaskMatch) (jobstore.Action, error) {
	if err := m.Check(); err != nil {
		return jobstore.Action{}, err
	}
	fits := verb == jobstore.VerbRetry && m.State.CanRetry() || verb == jobstore.VerbCancel && m.State.CanDelete()
	if !fits {
		return jobstore.Action{}, fmt.Errorf("%w: that cannot be done to %s tasks", queue.ErrBadMatch, m.State)
	}
	id, err := a.jobs.BeginAction(ctx, jobstore.Action{Verb: verb, Tasks: true, Subject: m.String(), Filter: m.Values().Encode()})
	if err != nil {
		return jobstore.Action{}, err
	}
	selected, example := 0, ""
	for batch, err := range a.queue.SelectTasks(ctx, m) {
		if err != nil {
			return jobstore.Action{}, err
		}
		if selected >= jobstore.MaxSelected {
			return a.jobs.ProposeAction(ctx, id, true, example)
		}
		if m.Kind != "" && example == "" && len(batch) > 0 {
			task, _ := a.queue.GetTask(ctx, batch[0].Queue, batch[0].ID) // one that has just gone gives none
			example = task.LastError
		}
		encoded, _ := json.Marshal(batch) // strings never fail
		if err := a.jobs.AddTasks(ctx, id, selected, encoded); err != nil {
			return jobstore.Action{}, err
		}
		selected += len(batch)
	}
	return a.jobs.ProposeAction(ctx, id, false, example)
}

// Get returns an action as it stands.
func (a *Actions) Get(ctx context.Context, id string) (jobstore.Action, error) {
	return a.jobs.Action(ctx, id)
}

// Confirm has an action carried out in the background. To confirm it again does nothing.
func (a *Actions) Confirm(ctx context.Context, id string) (jobstore.Action, error) {
	action, err := a.jobs.ConfirmAction(ctx, id, "")
	if err == nil && action.Phase == jobstore.Underway && action.Driver == "" {
		a.log.Info("action confirmed", "id", action.ID, "action", action.Verb, "of", action.Subject, "total", action.Total)
		wait.Wake(a.confirmed)
	}
	return action, err
}

// Stop ends an action. What it has done stays done.
func (a *Actions) Stop(ctx context.Context, id string) (jobstore.Action, error) {
	return a.jobs.StopAction(ctx, id)
}

// Perform confirms an action, carries it out, and returns once it has finished or been stopped. It calls
// progress after each step. If it returns an error, other processes may finish the action.
func (a *Actions) Perform(ctx context.Context, id string, progress func(jobstore.Action)) (jobstore.Action, error) {
	driver := uuid.NewString()
	action, err := a.jobs.ConfirmAction(ctx, id, driver)
	for err == nil && action.Phase == jobstore.Underway {
		if action.Driver != driver { // this process was held up, and another has taken over
			wait.For(ctx, lockedRest)
		}
		action.Driver = driver
		if action, err = a.step(ctx, action); err == nil {
			progress(action)
		}
	}
	return action, err
}

// step does nothing if the action has had another driver since.
func (a *Actions) step(ctx context.Context, before jobstore.Action) (jobstore.Action, error) {
	if before.Tasks {
		return a.jobs.StepTasks(ctx, before, func(batch []byte) (int, []string, error) {
			return a.applyToTasks(ctx, before.Verb, batch)
		})
	}
	after, err := a.jobs.StepJobs(ctx, before)
	if after.Pass > before.Pass {
		wait.For(ctx, lockedRest)
	}
	return after, err
}

func (a *Actions) applyToTasks(ctx context.Context, verb jobstore.Verb, batch []byte) (done int, skipped []string, err error) {
	var tasks []queue.SeenTask
	if err := json.Unmarshal(batch, &tasks); err != nil {
		return 0, nil, err
	}
	apply := a.queue.RetryTasks
	if verb == jobstore.VerbCancel {
		apply = a.queue.DeleteTasks
	}
	var left []string
	applied := make(chan error, 1)
	go func() { // go-redis outlasts a cancellation, and the exit must not wait for it
		var err error
		left, err = apply(ctx, tasks)
		applied <- err
	}()
	select {
	case err := <-applied:
		return len(tasks) - len(left), left, err
	case <-ctx.Done():
		return 0, nil, ctx.Err()
	}
}

// run carries out the actions that nobody else does, until ctx ends.
func (a *Actions) run(ctx context.Context) {
	var drivers sync.WaitGroup
	defer drivers.Wait()
	drivers.Go(func() { a.prune(ctx) })
	for wait.ForOr(ctx, adoptEvery, a.confirmed) {
		// An outage is logged by those who meet it more often.
		if action, found, _ := a.jobs.AdoptAction(ctx, adoptAfter); found {
			drivers.Go(func() { a.drive(ctx, action) })
			wait.Wake(a.confirmed) // there may be another
		}
	}
}

func (a *Actions) drive(ctx context.Context, action jobstore.Action) {
	id, driver := action.ID, action.Driver
	var err error
	for err == nil && action.Phase == jobstore.Underway && action.Driver == driver {
		action, err = a.step(ctx, action)
	}
	switch {
	case ctx.Err() != nil:
	case err != nil:
		a.log.Warn("action held up; it will be tried again", "id", id, "error", err)
	case action.Driver == driver:
		a.log.Info("action ended", "id", id, "phase", action.Phase, "report", action.Report())
	}
}

func (a *Actions) prune(ctx context.Context) {
	const soon = 200 * time.Millisecond
	for rest := pruneActionsEvery; wait.For(ctx, rest); {
		rest = pruneActionsEvery
		if more, _ := a.jobs.PruneActions(ctx); more { // what an outage leaves is found the next time
			rest = soon
		}
	}
}
