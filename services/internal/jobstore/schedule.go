package jobstore

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/jmoiron/sqlx"
)

// This file keeps the schedules that are put at run time. A method that takes a
// transaction uses the store's own connections if that is nil.

var (
	scheduleClockSQL   = statement("schedule_clock")
	schedulePutSQL     = statement("schedule_put")
	scheduleDeleteSQL  = statement("schedule_delete")
	scheduleFrontsSQL  = statement("schedule_fronts")
	scheduleGetSQL     = scheduleStatement("schedule_get")
	scheduleListSQL    = scheduleStatement("schedule_list")
	scheduleCountSQL   = scheduleStatement("schedule_count")
	scheduleSoonestSQL = scheduleStatement("schedule_soonest")
)

func scheduleStatement(name string) string {
	return strings.ReplaceAll(statement(name), "{schedule}", statement("schedule_columns"))
}

// A Standing is how far a schedule has come.
type Standing struct {
	LastTick time.Time `db:"last_tick"` // no tick up to this time fires any more
	LastJob  string    `db:"last_job"`
}

// A Schedule is a row of lastcall_stored_schedules.
type Schedule struct {
	Name      string          `db:"name"`
	Spec      string          `db:"spec"`
	Zone      string          `db:"zone"`
	Type      string          `db:"type"`
	Payload   json.RawMessage `db:"payload"`
	Options   json.RawMessage `db:"options"` // Overrides
	CatchUp   int             `db:"catch_up"`
	NoOverlap bool            `db:"no_overlap"`

	Standing
	NextTick time.Time `db:"next_tick"`
	DueAt    time.Time `db:"due_at"`
	Problem  string    `db:"problem"`
}

// A Clock is a reading of the schedules' clock, which is Postgres's.
type Clock struct {
	Now   time.Time     `db:"now"`
	Ahead time.Duration `db:"ahead"` // of the real time; only a test moves it on
}

// IsName reports whether text can be the name of a stored schedule.
func IsName(text string) bool { return text != "" && len(text) <= maxName && Storable(text) }

func (s *Store) inTxOrOwn(ctx context.Context, tx *sqlx.Tx, query func(context.Context, sqlx.ExtContext) error) error {
	if tx != nil {
		return query(ctx, tx)
	}
	return ask(ctx, s.lookups, func(ctx context.Context) error { return query(ctx, s.pool.Own) })
}

// Clock reads the schedules' clock.
func (s *Store) Clock(ctx context.Context, tx *sqlx.Tx) (clock Clock, err error) {
	err = s.inTxOrOwn(ctx, tx, func(ctx context.Context, db sqlx.ExtContext) error {
		return sqlx.GetContext(ctx, db, &clock, scheduleClockSQL)
	})
	return clock, err
}

// PutSchedule stores a schedule in place of any of its name. LastTick and NextTick
// apply only if it is new, or its spec or zone has changed.
func (s *Store) PutSchedule(ctx context.Context, tx *sqlx.Tx, row Schedule) error {
	return s.inTxOrOwn(ctx, tx, func(ctx context.Context, db sqlx.ExtContext) error {
		_, err := db.ExecContext(ctx, schedulePutSQL, row.Name, row.Spec, row.Zone, row.Type, string(row.Payload),
			string(row.Options), row.CatchUp, row.NoOverlap, row.LastTick, row.NextTick, tx == nil)
		return err
	})
}

// GetSchedule returns the stored schedule of this name, or [ErrNotFound].
func (s *Store) GetSchedule(ctx context.Context, tx *sqlx.Tx, name string) (row Schedule, err error) {
	if !IsName(name) {
		return Schedule{}, ErrNotFound
	}
	err = s.inTxOrOwn(ctx, tx, func(ctx context.Context, db sqlx.ExtContext) error {
		return sqlx.GetContext(ctx, db, &row, scheduleGetSQL, name)
	})
	if errors.Is(err, sql.ErrNoRows) {
		return Schedule{}, ErrNotFound
	}
	return row, err
}

// DeleteSchedule reports whether there was one of this name.
func (s *Store) DeleteSchedule(ctx context.Context, tx *sqlx.Tx, name string) (bool, error) {
	if !IsName(name) {
		return false, nil
	}
	var deleted int64
	err := s.inTxOrOwn(ctx, tx, func(ctx context.Context, db sqlx.ExtContext) error {
		result, err := db.ExecContext(ctx, scheduleDeleteSQL, name, tx == nil)
		if err == nil {
			deleted, err = result.RowsAffected()
		}
		return err
	})
	return deleted > 0, err
}

// ListSchedules returns a page of those whose names have a prefix, in the order of their bytes.
func (s *Store) ListSchedules(ctx context.Context, prefix, after string, limit int) (rows []Schedule, err error) {
	err = ask(ctx, s.scans, func(ctx context.Context) error {
		return s.pool.Own.SelectContext(ctx, &rows, scheduleListSQL, prefix, after, limit)
	})
	return rows, err
}

// ScheduleCounts say how many schedules are stored, and how many of those have a problem.
type ScheduleCounts struct {
	Stored int `db:"stored" json:"stored"`
	Stuck  int `db:"stuck" json:"stuck"`
}

// CountSchedules counts the stored schedules.
func (s *Store) CountSchedules(ctx context.Context) (counts ScheduleCounts, err error) {
	err = ask(ctx, s.scans, func(ctx context.Context) error {
		return s.pool.Own.GetContext(ctx, &counts, scheduleCountSQL)
	})
	return counts, err
}

// SoonestSchedules returns those whose next ticks are the earliest.
func (s *Store) SoonestSchedules(ctx context.Context, limit int) (rows []Schedule, err error) {
	err = ask(ctx, s.scans, func(ctx context.Context) error {
		return s.pool.Own.SelectContext(ctx, &rows, scheduleSoonestSQL, limit)
	})
	return rows, err
}

// A ScheduleFront says when the first stored schedule of a type is due.
type ScheduleFront struct {
	Type  string    `db:"type"`
	DueAt time.Time `db:"due_at"`
	Now   time.Time `db:"now"`
}

// ScheduleFronts returns the front of each type. Its time does not grow with the number of schedules.
func (s *Store) ScheduleFronts(ctx context.Context) (fronts []ScheduleFront, err error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	err = s.pool.Own.SelectContext(ctx, &fronts, scheduleFrontsSQL)
	return fronts, err
}

// Knows reports whether this build has a handler for a type.
func (s *Store) Knows(jobType string) bool { return s.handlers.Knows(jobType) }
