package jobstore

import (
	"context"
	"fmt"
	"time"

	"github.com/google/uuid"
)

var pruneSQL = statement("prune")

// Prune deletes jobs that finished longer ago than retention. It works in small
// batches for up to a second, and reports whether some are left. The next call then
// goes on from there, so the jobs that must stay, such as a million children, are read once.
func (s *Store) Prune(ctx context.Context, retention time.Duration) (more bool, err error) {
	const batchSize = 1000
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	cutoff := time.Now().Add(-retention)
	tooNew := fmt.Sprintf("%012x%020d", max(cutoff.UnixMilli(), 0), 0)
	after := uuid.Nil.String()
	if last := s.prunedTo.Swap(nil); last != nil {
		after = *last
	}
	for began := time.Now(); time.Since(began) < time.Second; {
		var deleted int
		err := s.pool.Own.QueryRowContext(ctx, pruneSQL, tooNew, cutoff, batchSize, after).Scan(&deleted, &after)
		if err != nil || deleted < batchSize {
			return false, err
		}
	}
	s.prunedTo.Store(&after)
	return true, nil
}
