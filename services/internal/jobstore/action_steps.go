package jobstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/google/uuid"
	"github.com/lib/pq"
)

// This file stores actions, and takes them step by step. 00018_operators.sql has the terms.

const (
	// MaxSelected is about the most that one action takes.
	MaxSelected = 1_000_000

	selectRows = 10_000 // read in one round
	actionRows = 500    // changed, and so locked, in one commit
)

var (
	scanSelectSQL      = statement("scan_select")
	actionBeginSQL     = statement("action_begin")
	actionProposeSQL   = statement("action_propose")
	actionGetSQL       = statement("action_get")
	actionConfirmSQL   = statement("action_confirm")
	actionStopSQL      = statement("action_stop")
	actionAdoptSQL     = statement("action_adopt")
	actionStepSQL      = statement("action_step")
	actionAddTasksSQL  = statement("action_add_tasks")
	actionNextTasksSQL = statement("action_next_tasks")
	actionNoteTasksSQL = statement("action_note_tasks")
	actionPruneSQL     = statement("action_prune")
)

// errNoAction is an [ErrNotFound] with a text of its own.
type errNoAction struct{}

func (errNoAction) Error() string { return "no such action" }

func (errNoAction) Unwrap() error { return ErrNotFound }

// SelectJobs proposes an action on the jobs that match now. It changes none of them.
func (s *Store) SelectJobs(ctx context.Context, verb Verb, m Match) (Action, error) {
	if err := verb.CheckMany(m); err != nil {
		return Action{}, err
	}
	sc, err := s.newScan(ctx, m)
	if err != nil {
		return Action{}, err
	}
	sc.add(m.State)
	id, err := s.BeginAction(ctx, Action{Verb: verb, Subject: m.String(), Filter: m.Values().Encode()})
	if err != nil {
		return Action{}, err
	}
	for selected := 0; sc.hasMore() && selected < MaxSelected; {
		findings, err := sc.round(ctx, scanSelectSQL, sc.share(selectRows), id, string(verb))
		if err != nil {
			return Action{}, err
		}
		for _, f := range findings {
			selected += f.Jobs
		}
	}
	return s.ProposeAction(ctx, id, sc.hasMore(), "")
}

// CheckMany returns an [ErrInvalid] unless this can be done to all jobs that match.
func (v Verb) CheckMany(m Match) error {
	switch err := m.Check(); {
	case err != nil:
		return err
	case v == VerbRetry && !v.Fits(m.State):
		return badFilter("to retry many, status must be failed, cancelled, scheduled, retrying or pending")
	case v == VerbCancel && !v.Fits(m.State):
		return badFilter("to cancel many, status must be waiting, scheduled, retrying, pending, running or failed")
	case !v.Fits(m.State):
		return fmt.Errorf("%w action: it must be retry or cancel", ErrInvalid)
	}
	return nil
}

// BeginAction stores an action that has selected nothing yet, and returns its ID.
func (s *Store) BeginAction(ctx context.Context, a Action) (string, error) {
	id := uuid.NewString()
	return id, s.write(ctx, actionBeginSQL, id, string(a.Verb), a.Tasks, a.Subject, a.Filter)
}

// AddTasks adds a batch to an action on tasks. The batch is a JSON array, and is handled in the order of its number.
func (s *Store) AddTasks(ctx context.Context, id string, number int, batch []byte) error {
	return s.write(ctx, actionAddTasksSQL, id, number, string(batch))
}

// ProposeAction ends an action's selecting. taskError is that of one of its tasks, if it has any.
func (s *Store) ProposeAction(ctx context.Context, id string, more bool, taskError string) (Action, error) {
	if !Storable(taskError) {
		taskError = strconv.Quote(taskError)
	}
	if err := s.write(ctx, actionProposeSQL, id, more, taskError); err != nil {
		return Action{}, err
	}
	return s.Action(ctx, id)
}

// Action returns the action with this ID.
func (s *Store) Action(ctx context.Context, id string) (a Action, err error) {
	err = s.getByID(ctx, &a, actionGetSQL, id)
	if errors.Is(err, ErrNotFound) {
		return Action{}, errNoAction{}
	}
	return a, err
}

// ConfirmAction lets a proposed action begin, with a driver or with none yet. To confirm it again does nothing.
func (s *Store) ConfirmAction(ctx context.Context, id, driver string) (Action, error) {
	a, err := s.changeAction(ctx, actionConfirmSQL, id, driver)
	switch {
	case err != nil:
		return Action{}, err
	case a.Phase == Stopped:
		return a, fmt.Errorf("%w: the action has been stopped", ErrConflict)
	case a.Phase == Expired:
		return a, fmt.Errorf("%w: the action was not confirmed within 15 minutes; select again", ErrConflict)
	}
	return a, nil
}

// StopAction ends an action that has not finished. What it has done stays done.
func (s *Store) StopAction(ctx context.Context, id string) (Action, error) {
	return s.changeAction(ctx, actionStopSQL, id)
}

func (s *Store) changeAction(ctx context.Context, query, id string, args ...any) (Action, error) {
	parsed, err := uuid.Parse(id)
	if err != nil {
		return Action{}, errNoAction{}
	}
	if err := s.write(ctx, query, append([]any{parsed.String()}, args...)...); err != nil {
		return Action{}, err
	}
	return s.Action(ctx, id)
}

// AdoptAction gives a new driver to an action that is under way and has none, or one that has been silent for so long.
func (s *Store) AdoptAction(ctx context.Context, silence time.Duration) (a Action, found bool, err error) {
	err = ask(ctx, s.lookups, func(ctx context.Context) error {
		return s.pool.Own.GetContext(ctx, &a, actionAdoptSQL, uuid.NewString(), silence.Seconds())
	})
	if errors.Is(err, sql.ErrNoRows) {
		return Action{}, false, nil
	}
	return a, err == nil, err
}

// StepJobs carries out an action for its next jobs, if its driver is still a's. It returns the action as it then is.
func (s *Store) StepJobs(ctx context.Context, a Action) (Action, error) {
	defer s.totals.forget()
	if err := s.actions.Acquire(ctx, 1); err != nil {
		return a, err
	}
	err := ask(ctx, s.scans, func(ctx context.Context) error {
		_, err := s.pool.Own.ExecContext(ctx, actionStepSQL, a.ID, a.Driver, actionRows)
		return err
	})
	s.actions.Release(1)
	if err != nil {
		return a, err
	}
	a, err = s.Action(ctx, a.ID)
	if a.Phase == Finished && a.Verb == VerbCancel {
		s.cancelDescendants(ctx)
	}
	return a, err
}

// StepTasks is StepJobs for tasks. It calls apply with the next batch, and notes what that has done and skipped.
func (s *Store) StepTasks(
	ctx context.Context, a Action, apply func(batch []byte) (done int, skipped []string, err error),
) (Action, error) {
	var next struct {
		Number int    `db:"rank"`
		Batch  []byte `db:"tasks"`
	}
	err := s.getByID(ctx, &next, actionNextTasksSQL, a.ID, a.Driver)
	if errors.Is(err, ErrNotFound) {
		return s.Action(ctx, a.ID)
	} else if err != nil {
		return a, err
	}
	done, skipped, err := apply(next.Batch)
	if err != nil {
		return a, err
	}
	for i, id := range skipped {
		skipped[i] = fit(id, maxName)
	}
	return s.changeAction(ctx, actionNoteTasksSQL, a.ID, next.Number, done, pq.StringArray(skipped))
}

// PruneActions deletes a batch of what old actions have left, and reports whether there may be more.
func (s *Store) PruneActions(ctx context.Context) (more bool, err error) {
	const batchSize = 10_000
	err = ask(ctx, s.scans, func(ctx context.Context) error {
		result, err := s.pool.Own.ExecContext(ctx, actionPruneSQL, batchSize)
		if err != nil {
			return err
		}
		deleted, err := result.RowsAffected()
		more = deleted == batchSize
		return err
	})
	return more, err
}

func (s *Store) write(ctx context.Context, query string, args ...any) error {
	return ask(ctx, s.lookups, func(ctx context.Context) error {
		_, err := s.pool.Own.ExecContext(ctx, query, args...)
		return err
	})
}
