// Package history keeps in Postgres which instances run, and how each stopped.
// A process that is exiting cannot be scraped, so the next one tells of it.
package history

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/lastcall/lastcall/infra/logging"
	"github.com/lastcall/lastcall/infra/wait"
)

const (
	beatEvery   = 10 * time.Second
	storeWithin = 300 * time.Millisecond // the exit waits no longer for its report
)

// A Shutdown is the report of one stop.
type Shutdown struct {
	Cause  string  `json:"cause"` // a signal, or the first failure
	Failed bool    `json:"failed"`
	Drains []Drain `json:"drains"`
}

// A Drain is how one service stopped.
type Drain struct {
	Service  string  `json:"service"`
	Outcome  string  `json:"outcome"`
	Seconds  float64 `json:"seconds"`
	Timeout  float64 `json:"timeout_seconds"`
	Finished int     `json:"finished"` // requests or tasks
	Cut      int     `json:"cut"`      // requests cut, or tasks handed back
}

// Share is the part of its timeout that the drain took.
func (d Drain) Share() float64 { return d.Seconds / max(d.Timeout, 1e-3) }

func (d Drain) String() string {
	text := fmt.Sprintf("%s in %.2fs of %gs, %d finished", d.Outcome, d.Seconds, d.Timeout, d.Finished)
	if d.Cut > 0 && d.Service == "worker" {
		return fmt.Sprintf("%s, %d handed back", text, d.Cut)
	} else if d.Cut > 0 {
		return fmt.Sprintf("%s, %d cut", text, d.Cut)
	}
	return text
}

// An Instance is one run of the program.
type Instance struct {
	Name      string         `json:"name" db:"name"` // host:pid
	Version   string         `json:"version" db:"version"`
	Services  pq.StringArray `json:"services" db:"services"`
	State     string         `json:"state" db:"state"` // running, stopped, or died if it left no report
	StartedAt time.Time      `json:"started_at" db:"started_at"`
	SeenAt    time.Time      `json:"seen_at" db:"seen_at"`
	Shutdown  *Shutdown      `json:"shutdown,omitempty" db:"shutdown"`
}

// Scan implements [database/sql.Scanner].
func (s *Shutdown) Scan(column any) error {
	text, _ := column.([]byte)
	return json.Unmarshal(text, s)
}

// Recent returns the instances that run, and the last so many that ended, each
// the newest first.
func Recent(ctx context.Context, db *sqlx.DB, limit int) (running, ended []Instance, err error) {
	const live = "(shutdown IS NULL AND NOT died AND seen_at > now() - interval '30 seconds')"
	var all []Instance
	err = db.SelectContext(ctx, &all, `
		SELECT name, version, services, started_at, seen_at, shutdown,
			CASE WHEN `+live+` THEN 'running' WHEN shutdown IS NULL THEN 'died' ELSE 'stopped' END AS state
		FROM ((SELECT * FROM lastcall_instances WHERE `+live+` ORDER BY started_at DESC LIMIT 500) UNION ALL
			(SELECT * FROM lastcall_instances WHERE NOT `+live+` ORDER BY seen_at DESC LIMIT $1)) AS recent
		ORDER BY CASE WHEN `+live+` THEN started_at ELSE seen_at END DESC`, limit)
	running, ended = []Instance{}, []Instance{}
	for _, i := range all {
		if i.State == "running" {
			running = append(running, i)
		} else {
			ended = append(ended, i)
		}
	}
	return running, ended, err
}

// A Recorder is the service that vouches for this instance, and stores its
// report when it is stopped. Rows are kept for 30 days.
type Recorder struct {
	DB       *sqlx.DB
	Instance string // the ID of its row
	Version  string
	Services pq.StringArray
	Report   func() Shutdown
	Log      *slog.Logger

	storedAs atomic.Pointer[string] // the ID of the row, once it has a report
}

// Run implements the supervisor's Service.
func (r *Recorder) Run(ctx context.Context, ready func()) error {
	host, _ := os.Hostname() // the pid alone will do
	id, name, started := r.Instance, fmt.Sprintf("%s:%d", host, os.Getpid()), time.Now()
	store := func(ctx context.Context, within time.Duration, report []byte) error {
		ctx, cancel := context.WithTimeout(ctx, within)
		defer cancel()
		_, err := r.DB.ExecContext(ctx, `
			WITH old AS (DELETE FROM lastcall_instances WHERE id = ANY (ARRAY(
				SELECT id FROM lastcall_instances WHERE seen_at < now() - interval '30 days' LIMIT 100 FOR UPDATE SKIP LOCKED)))
			INSERT INTO lastcall_instances AS i VALUES ($1, $2, $3, $4, $5, now(), nullif($6, '')::json)
			ON CONFLICT (id) DO UPDATE SET seen_at = now(), shutdown = coalesce(excluded.shutdown, i.shutdown)`,
			id, name, r.Version, r.Services, started, string(report))
		return err
	}

	ready()
	outage := logging.Outage{Log: r.Log, What: "the instance's heartbeat"}
	for ctx.Err() == nil {
		if err := store(ctx, beatEvery/2, nil); ctx.Err() == nil {
			outage.Note(err)
		}
		wait.For(ctx, beatEvery)
	}
	report, err := json.Marshal(r.Report())
	if err == nil {
		err = store(context.WithoutCancel(ctx), storeWithin, report)
	}
	if err != nil {
		r.Log.Warn("the shutdown report was not stored", "error", err)
	} else {
		r.storedAs.Store(&id)
	}
	return nil
}

// Amend replaces the report that Run stored, if it did, with the one as of now.
func (r *Recorder) Amend(ctx context.Context, db *sqlx.DB) error {
	id := r.storedAs.Load()
	if id == nil {
		return nil
	}
	report, err := json.Marshal(r.Report())
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, storeWithin)
	defer cancel()
	_, err = db.ExecContext(ctx, "UPDATE lastcall_instances SET shutdown = $2::text::json WHERE id = $1", *id, string(report))
	return err
}
