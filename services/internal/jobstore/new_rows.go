package jobstore

import (
	"database/sql"

	"github.com/lib/pq"
)

// newRows are the jobs of one insert, as an array for each column. The last three
// end with their last value that is not NULL, as most jobs have none.
type newRows struct {
	ids, types, queues, headers        pq.StringArray
	offsets, sizes, attempts, timeouts pq.Int64Array
	payloads                           []byte
	runAts, terms                      []sql.NullString
	ordinals                           []sql.NullInt64
}

// add appends a job. Its ordinal is 0 if none was reserved.
func (r *newRows) add(sub *Submission, ordinal int64) {
	row := len(r.ids)
	r.ids = append(r.ids, sub.ID)
	r.types = append(r.types, sub.Type)
	r.queues = append(r.queues, sub.Queue)
	r.offsets = append(r.offsets, int64(len(r.payloads)))
	r.sizes = append(r.sizes, int64(len(sub.Payload)))
	r.payloads = append(r.payloads, sub.Payload...)
	r.headers = append(r.headers, sub.headers)
	r.attempts = append(r.attempts, int64(sub.MaxAttempts))
	r.timeouts = append(r.timeouts, sub.Timeout.Milliseconds())
	if !sub.RunAt.IsZero() {
		r.runAts = appendAt(r.runAts, row, sub.runAt())
	}
	if sub.terms.Valid {
		r.terms = appendAt(r.terms, row, sub.terms)
	}
	if ordinal > 0 {
		r.ordinals = appendAt(r.ordinals, row, sql.NullInt64{Int64: ordinal, Valid: true})
	}
}

// appendAt fills the rows between with zero values.
func appendAt[T any](column []T, row int, value T) []T {
	column = append(column, make([]T, row-len(column))...)
	return append(column, value)
}

// args returns a statement's first twelve arguments, and then more.
func (r *newRows) args(more ...any) []any {
	return append([]any{
		r.ids, r.types, r.queues, r.payloads, r.offsets, r.sizes, r.headers, r.attempts, r.timeouts,
		pq.Array(r.runAts), pq.Array(r.terms), pq.Array(r.ordinals),
	}, more...)
}
