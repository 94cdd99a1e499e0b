// Package scheduler submits a job on each tick of a schedule. Every replica
// tries each tick, and Postgres lets one succeed, so there is no leader to lose.
package scheduler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/lastcall/lastcall/infra/logging"
	"github.com/lastcall/lastcall/infra/postgres"
	"github.com/lastcall/lastcall/infra/wait"
	"github.com/lastcall/lastcall/services/internal/jobstore"
	"github.com/lastcall/lastcall/services/jobs"
)

// An Entry is one schedule.
type Entry struct {
	// Spec is five cron fields, six with seconds first, a name such as
	// "@daily", or "@every 10m".
	Spec string
	Zone string // such as "Europe/Berlin"; empty is UTC

	// The job of each tick. It has one attempt, unless Options or the defaults
	// of its type say otherwise.
	Type    string
	Payload any
	Options []jobs.Option

	// Name tells schedules of one type apart. Empty is Type.
	Name string
}

// A Scheduler is the service that runs entries.
type Scheduler struct {
	db      *sqlx.DB
	jobs    *jobs.Client
	outage  logging.Outage
	entries []entry
}

type entry struct {
	Entry
	next timetable
}

// New checks the entries, and reports every mistake in them.
func New(entries []Entry, db *sqlx.DB, client *jobs.Client, log *slog.Logger) (*Scheduler, error) {
	s := &Scheduler{db: db, jobs: client, outage: logging.Outage{Log: log, What: "the scheduler"}}
	var mistakes []error
	for _, e := range entries {
		e.Name = cmp.Or(e.Name, e.Type)
		e.Options = append([]jobs.Option{jobstore.AttemptOnce}, e.Options...)
		next, err := parse(e.Spec, e.Zone)
		if slices.ContainsFunc(s.entries, func(other entry) bool { return other.Name == e.Name }) {
			err = errors.New("another has the same name; give each a Name")
		}
		job, jobErr := client.Preview(e.Type, e.Payload, e.Options...)
		if job.IdempotencyKey != "" || !job.RunAt.IsZero() {
			jobErr = errors.New("its options cannot have IdempotencyKey or RunAt, as all ticks would share them")
		}
		if err = cmp.Or(err, jobErr); err != nil {
			mistakes = append(mistakes, fmt.Errorf("schedule %s (%q): %w", e.Name, e.Spec, err))
		}
		s.entries = append(s.entries, entry{e, next})
	}
	return s, errors.Join(mistakes...)
}

// An Upcoming is an entry and the time of its next tick.
type Upcoming struct {
	Entry
	Next time.Time
}

// Upcoming lists the entries.
func (s *Scheduler) Upcoming() (list []Upcoming) {
	for _, e := range s.entries {
		list = append(list, Upcoming{e.Entry, e.next(time.Now())})
	}
	return list
}

// Run implements the supervisor's Service.
func (s *Scheduler) Run(ctx context.Context, ready func()) error {
	var all sync.WaitGroup
	for _, e := range s.entries {
		all.Go(func() { s.follow(ctx, e) })
	}
	ready()
	<-ctx.Done()
	all.Wait()
	return nil
}

func (s *Scheduler) follow(ctx context.Context, e entry) {
	for {
		now := time.Now().Round(0)   // the wall clock alone
		wake := now.Add(time.Minute) // at the latest, in case the clock is set
		if err := s.catchUp(ctx, e, now); ctx.Err() == nil && !s.outage.Note(err) {
			wake = now.Add(500 * time.Millisecond)
		}
		if next := e.next(now); !next.IsZero() && next.Before(wake) {
			wake = next
		}
		if !wait.For(ctx, time.Until(wake)) {
			return
		}
	}
}

// catchUp submits the latest tick, unless some replica has. Ticks before it
// that were missed are dropped. A new or changed schedule counts from now.
func (s *Scheduler) catchUp(ctx context.Context, e entry, now time.Time) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	return postgres.InTx(ctx, s.db, func(tx *sqlx.Tx) error {
		// A replica that freezes here must not hold the row's lock for long.
		if _, err := tx.ExecContext(ctx, "SET LOCAL idle_in_transaction_session_timeout = '1s'"); err != nil {
			return err
		}
		// A replica whose clock is far ahead must not use up the others' ticks.
		if err := tx.GetContext(ctx, &now, "SELECT least($1, now() + interval '30 seconds')", now); err != nil {
			return err
		}
		var last time.Time
		err := tx.GetContext(ctx, &last, `
			INSERT INTO lastcall_schedules AS s VALUES ($1, $2, $3)
			ON CONFLICT (name) DO UPDATE SET spec = $2,
				last_tick = CASE WHEN s.spec = $2 THEN s.last_tick ELSE greatest(s.last_tick, $3::timestamptz - interval '2 seconds') END
			RETURNING last_tick`, e.Name, e.Spec+" "+e.Zone, now)
		if err != nil {
			return err
		}
		tick := e.next.latest(last, now)
		if tick.IsZero() {
			return nil
		}
		if _, err := tx.ExecContext(ctx, "UPDATE lastcall_schedules SET last_tick = $2 WHERE name = $1", e.Name, tick); err != nil {
			return err
		}
		_, err = s.jobs.SubmitTx(ctx, tx, e.Type, e.Payload, e.Options...)
		return err
	})
}
