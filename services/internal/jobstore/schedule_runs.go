package jobstore

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/lib/pq"
)

// This file reads the last runs of schedules, and has what a run out of turn needs.

var (
	scheduleDeclaredJobsSQL = statement("schedule_declared_jobs")
	scheduleRunsSQL         = statement("schedule_runs")
	scheduleLockDeclaredSQL = statement("schedule_lock_declared")
	scheduleLockStoredSQL   = scheduleStatement("schedule_lock_stored")
	scheduleNoteJobSQL      = statement("schedule_note_job")
)

// LastJobsOfDeclared returns the ID of the last job of each declared schedule that has had one.
func (s *Store) LastJobsOfDeclared(ctx context.Context, names []string) (map[string]string, error) {
	var rows []struct {
		Name    string `db:"name"`
		LastJob string `db:"last_job"`
	}
	err := ask(ctx, s.lookups, func(ctx context.Context) error {
		return s.pool.Own.SelectContext(ctx, &rows, scheduleDeclaredJobsSQL, pq.StringArray(names))
	})
	byName := map[string]string{}
	for _, row := range rows {
		byName[row.Name] = row.LastJob
	}
	return byName, err
}

// A ScheduleRun is how the job of a tick stands.
type ScheduleRun struct {
	ID        string    `db:"id"`
	Status    Status    `db:"status"`
	LastError string    `db:"last_error"` // its beginning
	CreatedAt time.Time `db:"created_at"`
}

// ScheduleRuns returns those of the jobs that are still kept, by ID.
func (s *Store) ScheduleRuns(ctx context.Context, ids []string) (map[string]ScheduleRun, error) {
	var runs []ScheduleRun
	err := ask(ctx, s.lookups, func(ctx context.Context) error {
		return s.pool.Own.SelectContext(ctx, &runs, scheduleRunsSQL, pq.StringArray(ids))
	})
	byID := map[string]ScheduleRun{}
	for _, run := range runs {
		byID[run.ID] = run
	}
	return byID, err
}

// LockDeclaredAsItIs is [TickTx.LockDeclared] for a process that may not be a worker, and so leaves the spec alone.
func (t TickTx) LockDeclaredAsItIs(ctx context.Context, name, spec string) (standing Standing, err error) {
	err = t.tx.GetContext(ctx, &standing, scheduleLockDeclaredSQL, name, spec, t.Now)
	return standing, err
}

// LockStored waits for the stored schedule of this name, or returns [ErrNotFound].
func (t TickTx) LockStored(ctx context.Context, name string) (row Schedule, err error) {
	if !IsName(name) {
		return Schedule{}, ErrNotFound
	}
	err = t.tx.GetContext(ctx, &row, scheduleLockStoredSQL, name)
	if errors.Is(err, sql.ErrNoRows) {
		return Schedule{}, ErrNotFound
	}
	return row, err
}

// NoteJob makes a job the last of a stored schedule.
func (t TickTx) NoteJob(ctx context.Context, name, id string) error {
	_, err := t.tx.ExecContext(ctx, scheduleNoteJobSQL, name, id)
	return err
}
