package jobstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/lastcall/lastcall/infra/wait"
)

// The limits of one statement. A call has as many statements as it needs.
const (
	statementJobs    = 2000
	statementBytes   = 4 << 20
	statementTimeout = time.Minute
)

var reserveOrdinalsSQL = statement("reserve_ordinals")

// SubmitMany commits all the submissions or none. It leaves in each the job that
// stands for it. It may take long, so it uses a connection of the application's
// and leaves the worker's alone.
func (s *Store) SubmitMany(ctx context.Context, subs []*Submission) error {
	b, err := newBulk(subs)
	if err != nil || len(subs) == 0 {
		return err
	}
	// A transaction has one context from its begin to its commit. This one ends if either stalls.
	txCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	stall := time.AfterFunc(statementTimeout, cancel)
	defer stall.Stop()
	tx, err := s.pool.DB.BeginTxx(txCtx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil {
		return whyEnded(ctx, txCtx, err)
	}
	defer tx.Rollback() //nolint:errcheck // after an error; nothing after a commit
	stall.Stop()
	if err := b.store(ctx, tx); err != nil {
		return whyEnded(ctx, txCtx, err)
	}
	stall.Reset(statementTimeout)
	if err := tx.Commit(); err != nil && !s.appears(ctx, b.created) {
		return whyEnded(ctx, txCtx, fmt.Errorf("the commit was not confirmed: %w", err))
	}
	return nil
}

// whyEnded puts the cause in place of the many errors of a transaction whose context has ended.
func whyEnded(caller, tx context.Context, err error) error {
	switch {
	case caller.Err() != nil:
		return caller.Err()
	case tx.Err() != nil:
		return fmt.Errorf("no answer from Postgres in %s: %w", statementTimeout, context.DeadlineExceeded)
	}
	return err
}

// appears reports whether a job turns up, whose commit got no answer.
func (s *Store) appears(ctx context.Context, id string) bool {
	if id == "" {
		return false
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), queryTimeout)
	defer cancel()
	for {
		if _, err := s.Get(ctx, id); err == nil {
			return true
		}
		if !wait.For(ctx, 100*time.Millisecond) {
			return false
		}
	}
}

// SubmitManyTx is SubmitMany in the caller's transaction. After an error, a commit
// of that stores none of the jobs.
func (s *Store) SubmitManyTx(ctx context.Context, tx *sqlx.Tx, subs []*Submission) error {
	b, err := newBulk(subs)
	if err != nil {
		return err
	}
	if b.isOneStatement() {
		return b.store(ctx, tx)
	}
	if _, err := tx.ExecContext(ctx, "SAVEPOINT lastcall_submit"); err != nil {
		return err
	}
	end := "RELEASE lastcall_submit"
	err = b.store(ctx, tx)
	if err != nil {
		end = "ROLLBACK TO lastcall_submit;" + end
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), statementTimeout)
	defer cancel()
	if _, endErr := tx.ExecContext(ctx, end); err == nil {
		return endErr
	}
	return err
}

// AtIndex says which job of a call an error is about.
func AtIndex(index int, err error) error { return fmt.Errorf("the job at index %d: %w", index, err) }

// A bulk is the jobs of one call, in the order in which they are stored. Those with an
// idempotency or unique key come last and sorted by it, so that two calls cannot deadlock.
type bulk struct {
	plain, idempotent, unique []entry
	repeats                   []repeat
	created                   string // the ID of any job that the call has made
}

type entry struct {
	*Submission
	index   int   // in the call
	ordinal int64 // reserved for it; 0 is none
}

func newBulk(subs []*Submission) (*bulk, error) {
	b := &bulk{plain: make([]entry, 0, len(subs))}
	for i, sub := range subs {
		e := entry{Submission: sub, index: i}
		switch {
		case sub.IdempotencyKey != "":
			b.idempotent = append(b.idempotent, e)
		case sub.Unique != "":
			b.unique = append(b.unique, e)
		default:
			b.plain = append(b.plain, e)
		}
	}
	var idempotentErr, uniqueErr error
	b.idempotent, idempotentErr = b.mergeRepeats(b.idempotent)
	b.unique, uniqueErr = b.mergeRepeats(b.unique)
	return b, errors.Join(idempotentErr, uniqueErr)
}

func (b *bulk) hasKeys() bool { return len(b.idempotent)+len(b.unique) > 0 }

func (b *bulk) isOneStatement() bool { return !b.hasKeys() && fitting(b.plain) == len(b.plain) }

func (b *bulk) store(ctx context.Context, tx *sqlx.Tx) error {
	if b.hasKeys() {
		if err := b.reserveOrdinals(ctx, tx); err != nil {
			return err
		}
	}
	for entries := range statements(b.plain, b.idempotent, b.unique) {
		insert := b.insertPlain
		if entries[0].mayConflict() {
			insert = b.insertWithKeys
		}
		ctx, cancel := context.WithTimeout(ctx, statementTimeout)
		err := insert(ctx, tx, entries)
		cancel()
		if err != nil {
			return explain(err)
		}
	}
	for _, r := range b.repeats {
		r.later.Job = r.first.Job
	}
	return nil
}

// statements cuts each list into parts that one statement can carry.
func statements(lists ...[]entry) iter.Seq[[]entry] {
	return func(yield func([]entry) bool) {
		for _, entries := range lists {
			for len(entries) > 0 {
				n := fitting(entries)
				if !yield(entries[:n]) {
					return
				}
				entries = entries[n:]
			}
		}
	}
}

func fitting(entries []entry) int {
	bytes := 0
	for i, e := range entries {
		if i == statementJobs || bytes >= statementBytes {
			return i
		}
		bytes += len(e.Payload) + len(e.headers) + len(e.terms.String)
	}
	return len(entries)
}

// reserveOrdinals keeps the call's order for jobs that are stored in another.
func (b *bulk) reserveOrdinals(ctx context.Context, tx *sqlx.Tx) error {
	var ordered []*entry
	for _, entries := range [][]entry{b.plain, b.idempotent, b.unique} {
		for i, e := range entries {
			if slices.ContainsFunc(e.keys, func(key Key) bool { return key.Kind == OrderKey }) {
				ordered = append(ordered, &entries[i])
			}
		}
	}
	slices.SortFunc(ordered, func(a, b *entry) int { return a.index - b.index })
	for part := range slices.Chunk(ordered, statementJobs) {
		var ordinals []int64
		ctx, cancel := context.WithTimeout(ctx, statementTimeout)
		err := tx.SelectContext(ctx, &ordinals, reserveOrdinalsSQL, len(part))
		cancel()
		if err != nil {
			return err
		}
		for i, e := range part {
			e.ordinal = ordinals[i]
		}
	}
	return nil
}

func (b *bulk) insertPlain(ctx context.Context, tx *sqlx.Tx, entries []entry) error {
	var now time.Time
	if err := tx.GetContext(ctx, &now, submitSQL, rowsOf(entries).args(firstOfEachLane(entries))...); err != nil {
		return err
	}
	for _, e := range entries {
		e.stamp(now)
	}
	b.created = entries[0].ID
	return nil
}

func rowsOf(entries []entry) *newRows {
	rows := &newRows{}
	for _, e := range entries {
		rows.add(e.Submission, e.ordinal)
	}
	return rows
}
