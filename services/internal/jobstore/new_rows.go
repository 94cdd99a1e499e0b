package jobstore

import (
	"database/sql"

	"github.com/lib/pq"
)

// newRows are the jobs of one insert, as lastcall_new_rows takes them.
type newRows struct {
	ids      pq.StringArray
	payloads []byte // one to a line; compact JSON has no line breaks

	types, queues, headers []string
	attempts, timeouts     []int64

	// These end with their last value that is not NULL, as most jobs have none.
	runAts, terms []sql.NullString
	ordinals      []sql.NullInt64
}

// add appends a job. Its ordinal is 0 if none was reserved.
func (r *newRows) add(sub *Submission, ordinal int64) {
	row := len(r.ids)
	r.ids = append(r.ids, sub.ID)
	if row > 0 {
		r.payloads = append(r.payloads, '\n')
	}
	r.payloads = append(r.payloads, sub.Payload...)
	r.types = appendIfOther(r.types, row, sub.Type)
	r.queues = appendIfOther(r.queues, row, sub.Queue)
	r.headers = appendIfOther(r.headers, row, sub.headers)
	r.attempts = appendIfOther(r.attempts, row, int64(sub.MaxAttempts))
	r.timeouts = appendIfOther(r.timeouts, row, sub.Timeout.Milliseconds())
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

// appendIfOther keeps a column that ends with its last value that is not the first's.
// In most batches that is one value.
func appendIfOther[T comparable](column []T, row int, value T) []T {
	if row > 0 && value == column[0] {
		return column
	}
	for len(column) < row {
		column = append(column, column[0])
	}
	return append(column, value)
}

// args returns a statement's first ten arguments, and then more.
func (r *newRows) args(more ...any) []any {
	return append([]any{
		r.ids, r.payloads, pq.Array(r.types), pq.Array(r.queues), pq.Array(r.headers), pq.Array(r.attempts),
		pq.Array(r.timeouts), pq.Array(r.runAts), pq.Array(r.terms), pq.Array(r.ordinals),
	}, more...)
}
