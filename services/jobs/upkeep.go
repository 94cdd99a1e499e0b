package jobs

import (
	"context"
	"fmt"
	"maps"
	"time"
)

const (
	// deadAfter is how long a worker with jobs may be silent.
	deadAfter = 20 * time.Second

	// speakFirst is how long after a start or an outage nobody is declared
	// dead: the others may not have reached Postgres either.
	speakFirst = 5 * time.Second

	maxCrashes = 5
)

// heartbeat vouches for this worker's jobs. It writes one row for them all, as
// a write to a job's row would break its handler's serializable transaction.
// It then ends the runs whose job is no longer theirs, and releases any job
// that a failover has made this worker's again.
func (s *Service) heartbeat(ctx context.Context) error {
	s.mu.Lock()
	runs := maps.Clone(s.runs)
	s.mu.Unlock()
	maps.DeleteFunc(runs, func(_ delivery, r *run) bool { return !r.claimed.Load() })
	if len(runs) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	held := make([]delivery, 0, len(runs))
	for d := range runs {
		held = append(held, d)
	}
	ids, _ := keysOf(held)
	var mine []delivery
	err := s.pool.Own.SelectContext(ctx, &mine, `
		WITH seen AS (INSERT INTO lastcall_workers VALUES ($1, now()) ON CONFLICT (id) DO UPDATE SET seen_at = now())
		SELECT id, delivery FROM lastcall_jobs WHERE status = 'running' AND worker = $1
		UNION ALL
		SELECT id, delivery FROM lastcall_jobs WHERE id = ANY ($2::uuid[]) AND status = 'completed' AND worker = $1`, s.name, ids)
	if err != nil {
		return err
	}
	var strays []*step
	s.mu.Lock()
	for _, d := range mine {
		if delete(runs, d); s.runs[d] == nil { // or just recorded, and then this changes nothing
			strays = append(strays, &step{delivery: d, status: Pending, refund: true})
		}
	}
	s.mu.Unlock()
	for _, r := range runs {
		r.cancel(ErrLost)
	}
	return s.apply(ctx, strays)
}

// upkeep returns the turn that any worker takes for all of them.
func (s *Service) upkeep() func(context.Context) error {
	healthySince, pruned := time.Now(), time.Time{}
	return func(ctx context.Context) error {
		err := s.reap(ctx, time.Since(healthySince) > speakFirst)
		if err != nil {
			healthySince = time.Now()
			return err
		}
		if time.Since(pruned) > min(s.retention, time.Minute) {
			var more bool
			if more, err = s.prune(ctx); !more {
				pruned = time.Now()
			}
		}
		return err
	}
}

// reap takes back the jobs of dead workers, with no attempt spent.
func (s *Service) reap(ctx context.Context, inEarnest bool) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	result, err := s.pool.Own.ExecContext(ctx, `
		UPDATE lastcall_jobs SET attempts = attempts - 1, crashes = crashes + 1,
			status = CASE WHEN crashes + 1 < $2 THEN 'pending' ELSE 'failed' END,
			last_error = CASE WHEN crashes + 1 < $2 THEN last_error ELSE $3 END,
			finished_at = CASE WHEN crashes + 1 >= $2 THEN now() END,
			-- Jobs that keep dying together part ways, so that only the guilty one fails.
			run_at = now() + CASE WHEN crashes >= 2 THEN random() * interval '15 seconds' ELSE '0' END
		WHERE id = ANY (ARRAY(
			SELECT j.id FROM lastcall_jobs j LEFT JOIN lastcall_workers w ON w.id = j.worker
			WHERE $4 AND j.status = 'running'
			AND greatest(j.started_at, w.seen_at, pg_postmaster_start_time() - $1::interval / 2) < now() - $1::interval
			LIMIT 1000 FOR UPDATE OF j SKIP LOCKED))`,
		fmt.Sprint(deadAfter.Seconds(), " seconds"), maxCrashes, fmt.Sprintf("its worker died %d times while running it", maxCrashes), inEarnest)
	if err != nil {
		return err
	}
	if n, _ := result.RowsAffected(); n > 0 {
		s.log.Warn("found jobs of a dead worker", "jobs", n)
	}
	return nil
}

// prune deletes old finished jobs in small batches, for up to a second. A job
// finishes after it is submitted, so the time in its ID bounds the search.
func (s *Service) prune(ctx context.Context) (more bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	cutoff := time.Now().Add(-s.retention)
	newest := fmt.Sprintf("%012x%020d", max(cutoff.UnixMilli(), 0), 0)
	for began := time.Now(); time.Since(began) < time.Second; {
		var n int
		err := s.pool.Own.GetContext(ctx, &n, `
			WITH workers AS (DELETE FROM lastcall_workers WHERE seen_at < now() - interval '1 hour'),
			gone AS (
				DELETE FROM lastcall_jobs WHERE id = ANY (ARRAY(
					SELECT id FROM lastcall_jobs WHERE id < $1 AND finished_at < $2 AND status IN ('completed', 'failed', 'cancelled')
					ORDER BY id LIMIT $3 FOR UPDATE SKIP LOCKED))
				RETURNING 1)
			SELECT count(*) FROM gone`, newest, cutoff, pageSize)
		if err != nil || n < pageSize {
			return false, err
		}
	}
	return true, nil
}
