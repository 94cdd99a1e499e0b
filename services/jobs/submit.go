package jobs

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/lastcall/lastcall/infra/postgres"
)

// Submit stores a job whose payload is encoded as JSON, and returns once it is
// committed. It works while Redis is down.
func (c *Client) Submit(ctx context.Context, jobType string, payload any, opts ...Option) (Job, error) {
	s, err := c.prepare(ctx, jobType, payload, opts)
	if err = errors.Join(err, ctx.Err()); err != nil {
		return Job{}, err
	}
	if s.IdempotencyKey != "" { // it may wait for another transaction, so it goes alone
		var job Job
		err = c.alone(ctx, func(ctx context.Context) (err error) { job, err = c.insertOne(ctx, c.pool.Own, s); return err })
		return job, err
	}
	s.queued = s.RunAt.IsZero()
	if err := c.inserts.Do(ctx, s); err != nil {
		return Job{}, err
	}
	return s.Job, s.err
}

// SubmitTx stores a job in the caller's transaction. It runs if and only if
// that commits.
func (c *Client) SubmitTx(ctx context.Context, tx *sqlx.Tx, jobType string, payload any, opts ...Option) (Job, error) {
	s, err := c.prepare(ctx, jobType, payload, opts)
	if err != nil {
		return Job{}, err
	}
	return c.insertOne(ctx, tx, s)
}

func (c *Client) insertOne(ctx context.Context, db sqlx.QueryerContext, s *submission) (Job, error) {
	for {
		err := c.insert(ctx, db, s)
		if !errors.Is(err, sql.ErrNoRows) {
			return s.Job, err
		}
		var first struct {
			Job
			Fingerprint string `db:"fingerprint"`
		}
		err = sqlx.GetContext(ctx, db, &first, "SELECT fingerprint, "+columns+" FROM lastcall_jobs WHERE idempotency_key = $1", s.IdempotencyKey)
		if err == nil && first.Fingerprint != s.fingerprint {
			err = fmt.Errorf("%w: the idempotency key was used for a different job", ErrConflict)
		}
		if !errors.Is(err, sql.ErrNoRows) { // or else it was pruned this instant
			return first.Job, err
		}
	}
}

// flush inserts the submissions of many goroutines with one commit.
func (c *Client) flush(subs []*submission) error {
	ctx, cancel := context.WithTimeout(context.Background(), queryTimeout)
	defer cancel()
	alone := len(subs) == 1
	if !alone {
		err := c.insertAll(ctx, subs)
		if alone = postgres.IsRefusal(err); err != nil && !alone { // one by one finds the one at fault
			return err
		}
	}
	deliveries := make([]delivery, 0, len(subs))
	for _, s := range subs {
		if alone {
			s.err = c.insert(ctx, c.pool.Own, s)
		}
		if s.queued && s.err == nil {
			deliveries = append(deliveries, delivery{ID: s.ID, Type: s.Type, Queue: s.Queue, Number: 1})
		}
	}
	select {
	case c.outgoing <- deliveries:
	default: // Redis is away; a reconciler sends them when it is back
	}
	if err := subs[len(subs)-1].err; postgres.IsOutage(err) {
		return err
	}
	return nil
}

const insertInto = `INSERT INTO lastcall_jobs
	(id, type, queue, payload, headers, max_attempts, timeout_ms, run_at, delivery, queued_at, idempotency_key, fingerprint) `

// insert returns sql.ErrNoRows if the submission's key is taken.
func (c *Client) insert(ctx context.Context, db sqlx.QueryerContext, s *submission) error {
	query := insertInto + "VALUES ($1, $2, $3, $4, $5, $6, $7, coalesce($8, now()), $9::bool::int, CASE WHEN $9 THEN now() END, $10, $11)"
	if s.IdempotencyKey != "" {
		query += " ON CONFLICT (idempotency_key) WHERE idempotency_key IS NOT NULL DO NOTHING"
	}
	if !s.queued && time.Until(s.RunAt) <= 0 && c.notifier.due() {
		query += " RETURNING created_at, pg_notify('" + channel + "', '')"
	} else {
		query += " RETURNING created_at, ''"
	}
	var now time.Time
	err := db.QueryRowxContext(ctx, query, s.ID, s.Type, s.Queue, string(s.Payload), orNull(s.headers), s.MaxAttempts, s.timeout.Milliseconds(),
		s.runAt(), s.queued, orNull(s.IdempotencyKey), orNull(s.fingerprint)).Scan(&now, new(string))
	if postgres.IsRefusal(err) {
		return fmt.Errorf("%w: Postgres cannot store it: %w", ErrInvalid, err)
	} else if err == nil {
		s.stamp(now)
	}
	return err
}

func (c *Client) insertAll(ctx context.Context, subs []*submission) error {
	var (
		ids, types, queues, payloads, headers, runAts pq.StringArray
		attempts, timeouts                            pq.Int64Array
		queued                                        pq.BoolArray
		now                                           time.Time
	)
	for _, s := range subs {
		ids, types, queues = append(ids, s.ID), append(types, s.Type), append(queues, s.Queue)
		payloads, headers, runAts = append(payloads, string(s.Payload)), append(headers, s.headers), append(runAts, s.runAt().String)
		attempts, timeouts, queued = append(attempts, int64(s.MaxAttempts)), append(timeouts, s.timeout.Milliseconds()), append(queued, s.queued)
	}
	err := c.pool.Own.GetContext(ctx, &now, "WITH inserted AS ("+insertInto+`
		SELECT id, type, queue, payload, nullif(headers, '')::json, max_attempts, timeout_ms, coalesce(nullif(run_at, '')::timestamptz, now()),
			queued::int, CASE WHEN queued THEN now() END, NULL, NULL
		FROM unnest($1::uuid[], $2::text[], $3::text[], $4::json[], $5::text[], $6::int[], $7::bigint[], $8::text[], $9::bool[])
			AS s(id, type, queue, payload, headers, max_attempts, timeout_ms, run_at, queued)
		) SELECT now()`, ids, types, queues, payloads, headers, attempts, timeouts, runAts, queued)
	for i := 0; err == nil && i < len(subs); i++ {
		subs[i].stamp(now)
	}
	return err
}

func (s *submission) runAt() sql.NullString {
	if s.RunAt.IsZero() {
		return sql.NullString{}
	}
	return orNull(s.RunAt.Format(time.RFC3339Nano))
}

func (s *submission) stamp(now time.Time) {
	if s.CreatedAt = now; s.RunAt.IsZero() {
		s.RunAt = now
	}
}

func orNull(text string) sql.NullString { return sql.NullString{String: text, Valid: text != ""} }

// channel is where dispatchers hear that a job is due.
const channel = "lastcall_jobs"

// A notifier spaces notifications out, because Postgres commits transactions
// that notify one at a time. A dispatcher that has been woken polls quickly
// for a while, and so finds the jobs in between.
type notifier struct{ last atomic.Int64 }

func (n *notifier) due() bool {
	last, now := n.last.Load(), time.Now().UnixNano()
	return time.Duration(now-last).Abs() >= quickestPoll && n.last.CompareAndSwap(last, now)
}
