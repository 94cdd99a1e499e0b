package jobstore

import (
	"context"
	"fmt"
	"time"
)

var pruneSQL = statement("prune")

// Prune deletes jobs that finished longer ago than retention. It works in small
// batches for up to a second, and reports whether some are left.
func (s *Store) Prune(ctx context.Context, retention time.Duration) (more bool, err error) {
	const batchSize = 1000
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	cutoff := time.Now().Add(-retention)
	tooNew := fmt.Sprintf("%012x%020d", max(cutoff.UnixMilli(), 0), 0)
	for began := time.Now(); time.Since(began) < time.Second; {
		var deleted int
		err := s.pool.Own.GetContext(ctx, &deleted, pruneSQL, tooNew, cutoff, batchSize)
		if err != nil || deleted < batchSize {
			return false, err
		}
	}
	return true, nil
}
