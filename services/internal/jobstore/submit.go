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
	replaceSQL     = statement("replace")
	getByKeySQL    = statement("get_by_key")
)

// Submit returns once the job is committed.
func (s *Store) Submit(ctx context.Context, sub *Submission) (Job, error) {
	if err := ctx.Err(); err != nil {
		return Job{}, err
	}
	if sub.mayConflict() { // another transaction may hold its key, so it joins no batch
		var job Job
		err := ask(ctx, s.lookups, func(ctx context.Context) (err error) {
			job, err = s.insertOne(ctx, s.pool.Own, false, sub)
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
	return s.insertOne(ctx, tx, true, sub)
}

func (s *Submission) mayConflict() bool { return s.IdempotencyKey != "" || s.Unique != "" }

// insertOne returns the job that has the submission's key, if there is one. Unless
// it may wait, it fails if another transaction holds that key.
func (s *Store) insertOne(ctx context.Context, db sqlx.QueryerContext, mayWait bool, sub *Submission) (Job, error) {
	query := submitKeyedSQL
	if mayWait {
		query = submitInTxSQL
	}
	for {
		var created sql.NullTime
		err := db.QueryRowxContext(ctx, query,
			sub.ID, sub.Type, sub.Queue, string(sub.Payload), sub.headers, sub.MaxAttempts, sub.Timeout.Milliseconds(),
			sub.runAt(), sub.IdempotencyKey, sub.fingerprint, sub.Unique, sub.terms, s.announcer.isDue(sub),
		).Scan(&created)
		if err != nil {
			return Job{}, explain(err)
		}
		if created.Valid {
			sub.stamp(created.Time)
			return sub.Job, nil
		}

		var job Job
		if sub.Unique != "" {
			job, err = replaceWaiting(ctx, db, mayWait, sub)
		} else {
			job, err = firstWithKey(ctx, db, sub)
		}
		if !errors.Is(err, sql.ErrNoRows) { // else that job was claimed or pruned this instant
			return job, err
		}
	}
}

func firstWithKey(ctx context.Context, db sqlx.QueryerContext, sub *Submission) (Job, error) {
	var first keyHolder
	if err := sqlx.GetContext(ctx, db, &first, getByKeySQL, sub.IdempotencyKey); err != nil {
		return Job{}, err
	}
	return first.Job, first.conflictWith(sub)
}

// replaceWaiting gives the submission's payload and time to the job with its unique key.
func replaceWaiting(ctx context.Context, db sqlx.QueryerContext, mayWait bool, sub *Submission) (Job, error) {
	var job Job
	err := sqlx.GetContext(ctx, db, &job, replaceSQL,
		sub.Unique, sub.Type, string(sub.Payload), sub.headers, sub.runAt(), !mayWait)
	switch {
	case errors.Is(err, sql.ErrNoRows): // the conflict may be with itself, sent again after a lost reply
		err = sqlx.GetContext(ctx, db, &job, getSQL, sub.ID)
	case err == nil:
		err = keyHolder{Job: job}.conflictWith(sub)
	}
	return job, explain(err)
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
	var rows newRows
	var announce pq.Int64Array
	for i, sub := range subs {
		rows.add(sub, 0)
		if s.announcer.isDue(sub) {
			announce = append(announce, int64(i))
		}
	}
	now, err := rows.insert(ctx, s.pool.Own, announce, origin{})
	if err != nil {
		return err
	}
	for _, sub := range subs {
		sub.stamp(now)
	}
	return nil
}

// An origin is the gather that new jobs are children in. Its zero value is none.
type origin struct{ parent, gather sql.NullString }

// insert stores rows that cannot conflict, announces those at the given positions,
// and returns their time of creation.
func (r *newRows) insert(
	ctx context.Context, db sqlx.QueryerContext, announce pq.Int64Array, from origin,
) (time.Time, error) {
	var now time.Time
	err := db.QueryRowxContext(ctx, submitSQL, r.args(announce, from.parent, from.gather)...).Scan(&now)
	if wasStoredAlready(err) {
		return time.Now(), nil
	}
	return now, err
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
