package history

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/lastcall/lastcall/infra/logging"
	"github.com/lastcall/lastcall/infra/wait"
)

const (
	beatEvery  = 10 * time.Second
	retryEvery = time.Second

	// The exit waits so long for its report. The most is under the service's own second to stop.
	leastStoreTime = 300 * time.Millisecond
	mostStoreTime  = 900 * time.Millisecond
)

// storeWithin adds half of the time that the drains left unused, as a report may be stored twice.
func (s Shutdown) storeWithin() time.Duration {
	within := mostStoreTime
	for _, d := range s.Drains {
		unused := time.Duration(max(d.Timeout-d.Seconds, 0) * float64(time.Second))
		within = min(within, leastStoreTime+unused/2)
	}
	return within
}

// A Recorder is the service that vouches for this instance, and stores its
// report when it is stopped. Rows are kept for 30 days.
type Recorder struct {
	DB       *sqlx.DB
	Instance string // the ID of its row
	Version  string
	Services pq.StringArray
	Meter    *Meter
	Draining func() *Draining // nil if nothing drains
	Report   func() Shutdown
	Log      *slog.Logger

	name     string
	started  time.Time
	storedAs atomic.Pointer[string] // the ID of the row, once it has a report
}

// Run implements the supervisor's Service.
func (r *Recorder) Run(ctx context.Context, ready func()) error {
	host, _ := os.Hostname() // the pid alone will do
	r.name = fmt.Sprintf("%s:%d", host, os.Getpid())
	r.started = time.Now()
	var metering sync.WaitGroup
	defer metering.Wait()
	metering.Go(func() { r.Meter.turnMinutes(ctx) })

	ready()
	outage := logging.Outage{Log: r.Log, What: "the instance's heartbeat"}
	for ctx.Err() == nil {
		rest := beatEvery
		if err := r.store(ctx, beatEvery/2, nil); ctx.Err() == nil && !outage.Note(err) {
			rest = retryEvery
		}
		wait.For(ctx, rest)
	}
	shutdown := r.Report()
	report, err := json.Marshal(shutdown)
	if err == nil {
		err = r.store(context.WithoutCancel(ctx), shutdown.storeWithin(), report)
	}
	if err != nil {
		r.Log.Warn("the shutdown report was not stored", "error", err)
	} else {
		r.storedAs.Store(&r.Instance)
	}
	return nil
}

const storeSQL = `
	WITH old AS (DELETE FROM lastcall_instances WHERE id = ANY (ARRAY(
		SELECT id FROM lastcall_instances WHERE seen_at < now() - interval '30 days' LIMIT 100 FOR UPDATE SKIP LOCKED)))
	INSERT INTO lastcall_instances AS i
		(id, name, version, services, started_at, seen_at, shutdown, draining, minutes, completed, will_retry, failed)
	VALUES ($1, $2, $3, $4, $5, now(), nullif($6, '')::json, nullif($7, 'null')::json, $8, $9, $10, $11)
	ON CONFLICT (id) DO UPDATE SET seen_at = now(), shutdown = coalesce(excluded.shutdown, i.shutdown),
		draining = excluded.draining, minutes = excluded.minutes, completed = excluded.completed,
		will_retry = excluded.will_retry, failed = excluded.failed,
		away_from = CASE WHEN i.seen_at < now() - ` + missedBeat + ` THEN i.seen_at ELSE i.away_from END,
		back_at = CASE WHEN i.seen_at < now() - ` + missedBeat + ` THEN now() ELSE i.back_at END`

// store writes the whole row, so it is safe to repeat, and makes up for those that failed.
func (r *Recorder) store(ctx context.Context, within time.Duration, report []byte) error {
	draining, err := json.Marshal(r.Draining())
	if err != nil {
		return err
	}
	var minutes, completed, willRetry, failed pq.Int64Array
	for _, m := range r.Meter.lastHour(time.Now()) {
		minutes = append(minutes, m.Start.Unix())
		completed = append(completed, int64(m.Completed))
		willRetry = append(willRetry, int64(m.WillRetry))
		failed = append(failed, int64(m.Failed))
	}
	ctx, cancel := context.WithTimeout(ctx, within)
	defer cancel()
	_, err = r.DB.ExecContext(ctx, storeSQL, r.Instance, r.name, r.Version, r.Services, r.started,
		string(report), string(draining), minutes, completed, willRetry, failed)
	return err
}

// Amend replaces the report that Run stored, if it did, with the one as of now.
func (r *Recorder) Amend(ctx context.Context, db *sqlx.DB) error {
	id := r.storedAs.Load()
	if id == nil {
		return nil
	}
	shutdown := r.Report()
	report, err := json.Marshal(shutdown)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, shutdown.storeWithin())
	defer cancel()
	_, err = db.ExecContext(ctx, "UPDATE lastcall_instances SET shutdown = $2::text::json WHERE id = $1", *id, string(report))
	return err
}
