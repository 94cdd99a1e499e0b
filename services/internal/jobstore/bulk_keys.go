package jobstore

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"
)

// This file is the part of a bulk that has idempotency keys or unique keys.

var (
	submitIdempotentSQL = strings.Replace(statement("submit_many"), "{on conflict}", statement("on_idempotency_key"), 1)
	submitUniqueSQL     = strings.Replace(statement("submit_many"), "{on conflict}", statement("on_unique_key"), 1)
	getByKeysSQL        = statement("get_by_keys")
)

// A repeat is a submission with the key of an earlier one in its call.
type repeat struct{ first, later *Submission }

// A keyHolder is the job that has a submission's key already.
type keyHolder struct {
	Job
	Fingerprint string `db:"fingerprint"`
}

// conflictWith returns an error unless the holder can stand for the submission.
func (h keyHolder) conflictWith(sub *Submission) error {
	switch {
	case sub.IdempotencyKey != "" && !sub.repeats(h.Fingerprint):
		return fmt.Errorf("%w: the idempotency key was used for a different job", ErrConflict)
	case h.Type != sub.Type:
		return fmt.Errorf("%w: a job of type %q waits with this unique key", ErrConflict, h.Type)
	}
	return nil
}

func (e entry) key() string { return cmp.Or(e.IdempotencyKey, e.Unique) }

// mergeRepeats sorts entries by key, and leaves for each key the job that
// submitting them one by one would leave.
func (b *Bulk) mergeRepeats(entries []entry) ([]entry, error) {
	slices.SortFunc(entries, func(x, y entry) int { return cmp.Or(strings.Compare(x.key(), y.key()), x.index-y.index) })
	merged := entries[:0]
	for _, e := range entries {
		if len(merged) == 0 || merged[len(merged)-1].key() != e.key() {
			merged = append(merged, e)
			continue
		}
		first := merged[len(merged)-1].Submission
		if err := (keyHolder{first.Job, first.fingerprint}).conflictWith(e.Submission); err != nil {
			return nil, atIndex(e.index, err)
		}
		if e.Unique != "" {
			first.Payload = e.Payload
			if !e.RunAt.IsZero() || first.RunAt.After(time.Now()) { // one that is due keeps its place
				first.RunAt = e.RunAt
			}
		}
		b.repeats = append(b.repeats, repeat{first, e.Submission})
	}
	return merged, nil
}

// insertWithKeys takes entries that all have the same kind of key.
func (b *Bulk) insertWithKeys(ctx context.Context, db sqlx.QueryerContext, entries []entry) error {
	for len(entries) > 0 {
		taken, err := b.insertNew(ctx, db, entries)
		if err != nil || len(taken) == 0 {
			return err
		}
		entries, err = adoptHolders(ctx, db, taken)
		if err != nil {
			return err
		}
	}
	return nil
}

// insertNew returns the entries whose keys were taken. Those with unique keys have
// replaced their holders' payloads and times.
func (b *Bulk) insertNew(ctx context.Context, db sqlx.QueryerContext, entries []entry) (taken []entry, err error) {
	query := submitIdempotentSQL
	if entries[0].Unique != "" {
		query = submitUniqueSQL
	}
	var now time.Time
	var written pq.StringArray
	args := rowsOf(entries).args(keysOf(entries))
	if err := db.QueryRowxContext(ctx, query, args...).Scan(&now, &written); err != nil {
		return nil, err
	}
	slices.Sort(written)
	for _, e := range entries {
		if _, isNew := slices.BinarySearch(written, e.ID); isNew {
			e.stamp(now)
			b.created = e.ID
		} else {
			taken = append(taken, e)
		}
	}
	return taken, nil
}

func keysOf(entries []entry) (idempotencyKeys, fingerprints, uniqueKeys pq.StringArray) {
	for _, e := range entries {
		if e.Unique != "" {
			uniqueKeys = append(uniqueKeys, e.Unique)
		} else {
			idempotencyKeys = append(idempotencyKeys, e.IdempotencyKey)
			fingerprints = append(fingerprints, e.fingerprint)
		}
	}
	return idempotencyKeys, fingerprints, uniqueKeys
}

// adoptHolders gives each entry the job that has its key. It returns those whose
// job was pruned this instant.
func adoptHolders(ctx context.Context, db sqlx.QueryerContext, entries []entry) (left []entry, err error) {
	idempotencyKeys, _, uniqueKeys := keysOf(entries)
	var holders []keyHolder
	if err := sqlx.SelectContext(ctx, db, &holders, getByKeysSQL, idempotencyKeys, uniqueKeys); err != nil {
		return nil, err
	}
	byKey := make(map[string]*keyHolder, len(holders))
	for i, holder := range holders {
		byKey[cmp.Or(holder.IdempotencyKey, holder.Unique)] = &holders[i]
	}
	for _, e := range entries {
		holder := byKey[e.key()]
		if holder == nil {
			left = append(left, e)
			continue
		}
		if err := holder.conflictWith(e.Submission); err != nil {
			return nil, atIndex(e.index, err)
		}
		e.Job = holder.Job
	}
	return left, nil
}
