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
		return c.insertOne(ctx, c.pool.Own, s)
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
		err := c.insert(ctx, db, []*submission{s})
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
	err := c.insert(ctx, c.pool.Own, subs)
	if err != nil && !postgres.IsRefusal(err) {
		return err
	}
	deliveries := make([]delivery, 0, len(subs))
	for _, s := range subs {
		if err != nil { // find the one at fault
			s.err = c.insert(ctx, c.pool.Own, []*submission{s})
		}
		if s.queued && s.err == nil {
			deliveries = append(deliveries, delivery{ID: s.ID, Type: s.Type, Queue: s.Queue, Number: 1})
		}
	}
	select {
	case c.outgoing <- deliveries:
	default: // Redis is away; reconcile sends them when it is back
	}
	return nil
}

const insertQuery = `
	WITH inserted AS (
		INSERT INTO lastcall_jobs (id, type, queue, payload, headers, max_attempts, timeout_ms, run_at,
			idempotency_key, fingerprint, delivery, queued_at)
		SELECT id, type, queue, payload::json, nullif(headers, '')::json, max_attempts, timeout_ms, coalesce(nullif(run_at, '')::timestamptz, now()),
			nullif($10, ''), nullif($11, ''), queued::int, CASE WHEN queued THEN now() END
		FROM unnest($1::uuid[], $2::text[], $3::text[], $4::text[], $5::text[], $6::int[], $7::bigint[], $8::text[], $9::bool[])
			AS s(id, type, queue, payload, headers, max_attempts, timeout_ms, run_at, queued)
		%s RETURNING 1
	)
	SELECT now(), CASE WHEN $12 THEN pg_notify('` + channel + `', '') END FROM inserted LIMIT 1`

var (
	insertPlain = fmt.Sprintf(insertQuery, "")
	insertKeyed = fmt.Sprintf(insertQuery, "ON CONFLICT (idempotency_key) WHERE idempotency_key IS NOT NULL DO NOTHING")
)

// insert returns sql.ErrNoRows if the key of a lone submission is taken.
func (c *Client) insert(ctx context.Context, db sqlx.QueryerContext, subs []*submission) error {
	var (
		ids, types, queues, payloads, headers, runAts pq.StringArray
		attempts, timeouts                            pq.Int64Array
		queued                                        pq.BoolArray
		due                                           bool // and left to a dispatcher
	)
	for _, s := range subs {
		runAt := ""
		if !s.RunAt.IsZero() {
			runAt = s.RunAt.UTC().Format(time.RFC3339Nano)
		}
		ids, types, queues = append(ids, s.ID), append(types, s.Type), append(queues, s.Queue)
		payloads, headers, runAts = append(payloads, string(s.Payload)), append(headers, s.headers), append(runAts, runAt)
		attempts, timeouts = append(attempts, int64(s.MaxAttempts)), append(timeouts, s.timeout.Milliseconds())
		queued, due = append(queued, s.queued), due || !s.queued && time.Until(s.RunAt) < slowestPoll
	}
	query, first := insertPlain, subs[0]
	if first.IdempotencyKey != "" {
		query = insertKeyed
	}
	var now time.Time
	err := db.QueryRowxContext(ctx, query, ids, types, queues, payloads, headers, attempts, timeouts, runAts, queued,
		first.IdempotencyKey, first.fingerprint, due && c.notifier.due()).Scan(&now, new(sql.NullString))
	if postgres.IsRefusal(err) {
		return fmt.Errorf("%w: Postgres cannot store it: %w", ErrInvalid, err)
	} else if err != nil {
		return err
	}
	for _, s := range subs {
		if s.CreatedAt = now; s.RunAt.IsZero() {
			s.RunAt = now
		}
	}
	return nil
}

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

// wake tells the dispatchers of a job that is due. Polling finds it otherwise.
func (c *Client) wake(ctx context.Context) {
	_, _ = c.pool.Own.ExecContext(ctx, "NOTIFY "+channel)
}
