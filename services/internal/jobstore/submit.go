package jobstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/lastcall/lastcall/infra/postgres"
)

var (
	submitSQL      = statement("submit")
	submitInTxSQL  = statement("submit_in_tx")
	submitKeyedSQL = statement("submit_keyed")
	getByKeySQL    = statement("get_by_key")
)

// Submit returns once the job is committed.
func (s *Store) Submit(ctx context.Context, sub *Submission) (Job, error) {
	if err := ctx.Err(); err != nil {
		return Job{}, err
	}
	if sub.IdempotencyKey != "" { // another transaction may hold its key, so it joins no batch
		var job Job
		err := ask(ctx, s.lookups, func(ctx context.Context) (err error) {
			job, err = s.insertOne(ctx, s.pool.Own, submitKeyedSQL, sub)
			if wasStoredAlready(err) {
				return s.pool.Own.GetContext(ctx, &job, getSQL, sub.ID)
			}
			return err
		})
		return job, err
	}
	if err := s.inserts.Do(ctx, sub); err != nil {
		return Job{}, err
	}
	return sub.Job, sub.err
}

// SubmitTx stores a job in the caller's transaction.
func (s *Store) SubmitTx(ctx context.Context, tx *sqlx.Tx, sub *Submission) (Job, error) {
	return s.insertOne(ctx, tx, submitInTxSQL, sub)
}

// insertOne returns the first job with the submission's key, if there is one.
func (s *Store) insertOne(ctx context.Context, db sqlx.QueryerContext, query string, sub *Submission) (Job, error) {
	for {
		var created sql.NullTime
		err := db.QueryRowxContext(ctx, query,
			sub.ID, sub.Type, sub.Queue, string(sub.Payload), sub.headers, sub.MaxAttempts, sub.Timeout.Milliseconds(),
			sub.runAt(), sub.IdempotencyKey, sub.fingerprint, s.announcer.isDue(sub),
		).Scan(&created)
		if err != nil {
			return Job{}, explain(err)
		}
		if created.Valid {
			sub.stamp(created.Time)
			return sub.Job, nil
		}

		var first struct {
			Job
			Fingerprint string `db:"fingerprint"`
		}
		err = sqlx.GetContext(ctx, db, &first, getByKeySQL, sub.IdempotencyKey)
		switch {
		case errors.Is(err, sql.ErrNoRows): // it was pruned this instant
		case err == nil && first.Fingerprint != sub.fingerprint:
			return first.Job, fmt.Errorf("%w: the idempotency key was used for a different job", ErrConflict)
		default:
			return first.Job, err
		}
	}
}

// flush inserts the submissions of many goroutines with one commit. If Postgres
// refuses one, it inserts each alone, and each caller gets its own result.
func (s *Store) flush(subs []*Submission) error {
	ctx, cancel := context.WithTimeout(context.Background(), queryTimeout)
	defer cancel()
	err := s.insertAll(ctx, subs)
	if !postgres.IsRefusal(err) {
		return err
	}
	for _, sub := range subs {
		sub.err = explain(s.insertAll(ctx, []*Submission{sub}))
	}
	return nil
}

func (s *Store) insertAll(ctx context.Context, subs []*Submission) error {
	var (
		ids, types, queues, headers                  pq.StringArray
		offsets, sizes, attempts, timeouts, announce pq.Int64Array
		runAts                                       []sql.NullString
		payloads                                     []byte
	)
	for i, sub := range subs {
		ids = append(ids, sub.ID)
		types = append(types, sub.Type)
		queues = append(queues, sub.Queue)
		offsets = append(offsets, int64(len(payloads)))
		sizes = append(sizes, int64(len(sub.Payload)))
		payloads = append(payloads, sub.Payload...)
		headers = append(headers, sub.headers)
		attempts = append(attempts, int64(sub.MaxAttempts))
		timeouts = append(timeouts, sub.Timeout.Milliseconds())
		if !sub.RunAt.IsZero() {
			runAts = append(runAts, make([]sql.NullString, i-len(runAts))...)
			runAts = append(runAts, sub.runAt())
		}
		if s.announcer.isDue(sub) {
			announce = append(announce, int64(i))
		}
	}
	var now time.Time
	err := s.pool.Own.QueryRowContext(ctx, submitSQL,
		ids, types, queues, payloads, offsets, sizes, headers, attempts, timeouts, pq.Array(runAts), announce,
	).Scan(&now)
	if wasStoredAlready(err) {
		now = time.Now()
	} else if err != nil {
		return err
	}
	for _, sub := range subs {
		sub.stamp(now)
	}
	return nil
}

// wasStoredAlready recognises an insert that the pool sent again after a lost reply.
func wasStoredAlready(err error) bool {
	refusal, ok := errors.AsType[*pq.Error](err)
	return ok && refusal.Constraint == "lastcall_jobs_pkey"
}

func explain(err error) error {
	if postgres.IsRefusal(err) {
		return fmt.Errorf("%w: Postgres cannot store it: %w", ErrInvalid, err)
	}
	return err
}
