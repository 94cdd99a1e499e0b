package history

import (
	"context"
	"time"

	"github.com/jmoiron/sqlx"
)

const (
	missedBeat = "interval '15 seconds'"
	deadAfter  = "interval '30 seconds'"
)

// withStates names the instances with their states "instances". $1 is the reader's own.
//
// Silence proves nothing if Postgres was away. The sign of that is a gap in the beats of an
// instance that is alive: the reader, or one that has just come back. Those that fell silent
// with it get as long as usual to be heard again.
const withStates = `
	WITH outage AS MATERIALIZED (
		SELECT least(
			(SELECT seen_at FROM lastcall_instances WHERE id = $1 AND seen_at < now() - ` + missedBeat + `),
			(SELECT min(away_from) FROM lastcall_instances
				WHERE seen_at > now() - ` + deadAfter + ` AND back_at > now() - ` + deadAfter + `)
		) - ` + missedBeat + ` AS began
	), instances AS NOT MATERIALIZED (
		SELECT id, name, version, services, started_at, seen_at, draining, shutdown, CASE
			WHEN shutdown IS NOT NULL THEN 'stopped'
			WHEN died THEN 'died'
			WHEN id = $1 OR seen_at > now() - ` + deadAfter + ` THEN 'running'
			WHEN seen_at > (SELECT began FROM outage) THEN 'unknown'
			ELSE 'died' END AS state
		FROM lastcall_instances
	)`

// A Reader reads the history.
type Reader struct {
	DB   *sqlx.DB
	Self string // the ID of this instance; empty in a command
}

// Live returns the instances that run or may run, the newest first.
func (r Reader) Live(ctx context.Context) ([]Instance, error) {
	live := []Instance{}
	err := r.DB.SelectContext(ctx, &live, withStates+`
		SELECT * FROM instances
		WHERE seen_at > least(now() - `+deadAfter+`, (SELECT began FROM outage)) AND state IN ('running', 'unknown')
		ORDER BY started_at DESC LIMIT 500`, r.Self)
	return live, err
}

// Ended returns a page of the instances that have ended, the latest first. It begins
// after the instance with the given ID, if that is not empty.
func (r Reader) Ended(ctx context.Context, after string, limit int) ([]Instance, error) {
	ended := []Instance{}
	err := r.DB.SelectContext(ctx, &ended, withStates+`
		SELECT * FROM instances
		WHERE state IN ('stopped', 'died')
			AND ($2 = '' OR (seen_at, id) < (SELECT seen_at, id FROM lastcall_instances WHERE id = $2))
		ORDER BY seen_at DESC, id DESC LIMIT $3`, r.Self, after, limit)
	return ended, err
}

// Recent returns, for a command, the live instances and the last so many that ended.
func Recent(ctx context.Context, db *sqlx.DB, limit int) (live, ended []Instance, err error) {
	reader := Reader{DB: db}
	if live, err = reader.Live(ctx); err != nil {
		return nil, nil, err
	}
	ended, err = reader.Ended(ctx, "", limit)
	return live, ended, err
}

// A Deploy is the start of a version that was not running.
type Deploy struct {
	Version string    `db:"version"`
	At      time.Time `db:"started_at"`
}

// Activity is what the whole fleet has done.
type Activity struct {
	Minutes []Minute // those that had any runs, the oldest first
	Deploys []Deploy // the oldest first
}

// Activity reads one row for each instance that has run since then, which may be up to an hour ago.
func (r Reader) Activity(ctx context.Context, since time.Time) (Activity, error) {
	var a Activity
	err := r.DB.SelectContext(ctx, &a.Minutes, `
		SELECT to_timestamp(m.minute) AS start, sum(m.completed)::bigint AS completed,
			sum(m.will_retry)::bigint AS will_retry, sum(m.failed)::bigint AS failed
		FROM lastcall_instances i,
			unnest(i.minutes, i.completed, i.will_retry, i.failed) AS m(minute, completed, will_retry, failed)
		WHERE i.seen_at >= $1 AND m.minute >= $2 GROUP BY m.minute ORDER BY m.minute`, since, since.Unix())
	if err != nil {
		return a, err
	}
	// Neither a restart is a deploy, nor one more instance of the old version while the new one rolls out.
	err = r.DB.SelectContext(ctx, &a.Deploys, `
		SELECT version, started_at FROM (
			SELECT version, started_at, lag(version) OVER (ORDER BY started_at) AS previous,
				max(seen_at) OVER (PARTITION BY version ORDER BY started_at
					ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS version_seen_at
			FROM lastcall_instances WHERE seen_at >= $1::timestamptz - interval '1 hour') starts
		WHERE started_at >= $1 AND previous IS DISTINCT FROM version
			AND coalesce(version_seen_at < started_at - `+missedBeat+`, true)
		ORDER BY started_at`, since)
	return a, err
}
