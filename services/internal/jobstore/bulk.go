package jobstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/jmoiron/sqlx"
	"golang.org/x/sync/errgroup"
)

// The limits of one statement. A call has as many statements as it needs.
const (
	statementJobs    = 2500
	statementBytes   = 4 << 20
	statementTimeout = time.Minute
)

var reserveOrdinalsSQL = statement("reserve_ordinals")

// atIndex says which job of a call an error is about.
func atIndex(index int, err error) error { return fmt.Errorf("the job at index %d: %w", index, err) }

// A Bulk is the jobs of one call. Those with an idempotency or unique key are stored
// last and sorted by it, so that two calls cannot deadlock.
type Bulk struct {
	// Submissions are in the call's order. Once stored, each has the job that stands for it.
	Submissions []*Submission

	total   int
	prepare func(index int) (*Submission, error)
	origin  origin

	plain, idempotent, unique []entry // prepared, and not yet stored
	repeats                   []repeat
	created                   string // the ID of any job that the call has made
}

type entry struct {
	*Submission
	index   int   // in the call
	ordinal int64 // reserved for it; 0 is none
}

// NewBulk returns a bulk of so many jobs. prepare is called in order, on the caller's goroutine.
func NewBulk(total int, prepare func(index int) (*Submission, error)) *Bulk {
	return &Bulk{Submissions: make([]*Submission, 0, total), total: total, prepare: prepare}
}

// prepareMore prepares one statement's worth. From the first job with a key on it
// prepares all, as they must be sorted.
func (b *Bulk) prepareMore() error {
	bytes := 0
	for !b.isPrepared() {
		if !b.hasKeys() && isFull(len(b.plain), bytes) {
			return nil
		}
		index := len(b.Submissions)
		sub, err := b.prepare(index)
		if err != nil {
			return atIndex(index, err)
		}
		b.Submissions = append(b.Submissions, sub)
		e := entry{Submission: sub, index: index}
		bytes += e.size()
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
	return errors.Join(idempotentErr, uniqueErr)
}

func (b *Bulk) hasKeys() bool { return len(b.idempotent)+len(b.unique) > 0 }

func (b *Bulk) isPrepared() bool { return len(b.Submissions) == b.total }

func (b *Bulk) isOneStatement() bool { return b.isPrepared() && !b.hasKeys() }

func (b *Bulk) store(ctx context.Context, db sqlx.QueryerContext) error {
	for !b.isPrepared() { // preparing is a third of the work, so it goes on while Postgres inserts
		entries := b.plain
		b.plain = make([]entry, 0, len(entries))
		var sender errgroup.Group
		sender.Go(func() error { return b.insert(ctx, db, entries) })
		prepareErr := b.prepareMore()
		if err := cmp.Or(sender.Wait(), prepareErr); err != nil {
			return err
		}
	}
	if b.hasKeys() {
		if err := b.reserveOrdinals(ctx, db); err != nil {
			return err
		}
	}
	for entries := range statements(b.plain, b.idempotent, b.unique) {
		if err := b.insert(ctx, db, entries); err != nil {
			return err
		}
	}
	for _, r := range b.repeats {
		r.later.Job = r.first.Job
	}
	return nil
}

func (b *Bulk) insert(ctx context.Context, db sqlx.QueryerContext, entries []entry) error {
	ctx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	if entries[0].mayConflict() {
		return explain(b.insertWithKeys(ctx, db, entries))
	}
	return explain(b.insertPlain(ctx, db, entries))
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

func isFull(jobs, bytes int) bool { return jobs >= statementJobs || bytes >= statementBytes }

func (e entry) size() int { return len(e.Payload) + len(e.headers) + len(e.terms.String) }

func fitting(entries []entry) int {
	bytes := 0
	for i, e := range entries {
		if isFull(i, bytes) {
			return i
		}
		bytes += e.size()
	}
	return len(entries)
}

// reserveOrdinals keeps the call's order for jobs that are stored in another.
func (b *Bulk) reserveOrdinals(ctx context.Context, db sqlx.QueryerContext) error {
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
		err := sqlx.SelectContext(ctx, db, &ordinals, reserveOrdinalsSQL, len(part))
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

func (b *Bulk) insertPlain(ctx context.Context, db sqlx.QueryerContext, entries []entry) error {
	now, err := rowsOf(entries).insert(ctx, db, firstOfEachLane(entries), b.origin)
	if err != nil {
		return err
	}
	for _, e := range entries {
		e.stamp(now)
	}
	b.created = entries[0].ID
	return nil
}

func rowsOf(entries []entry) *newRows {
	bytes := 0
	for _, e := range entries {
		bytes += len(e.Payload) + 1
	}
	rows := &newRows{ids: make([]string, 0, len(entries)), payloads: make([]byte, 0, bytes)}
	for _, e := range entries {
		rows.add(e.Submission, e.ordinal)
	}
	return rows
}
