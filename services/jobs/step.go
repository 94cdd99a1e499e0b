package jobs

import (
	"context"
	"encoding/json"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"
)

// A step is a worker's write to a job's row: the claim, if status is Running,
// or else the outcome. Both are safe to repeat.
type step struct {
	delivery
	status             Status
	refund             bool // the attempt does not count
	delay              time.Duration
	lastError          string
	result, checkpoint json.RawMessage

	claimed *claimed // nil if the job was not there to claim
}

// claimed is what a worker needs to run a job.
type claimed struct {
	attempts, maxAttempts        int
	timeoutMS                    int64
	payload, headers, checkpoint []byte
}

// flush writes the steps of many handlers with one commit.
func (s *Service) flush(steps []*step) error {
	ctx, cancel := context.WithTimeout(context.Background(), queryTimeout)
	defer cancel()
	return s.apply(ctx, s.pool.Own, steps)
}

const stepQuery = `
	WITH finished AS (
		UPDATE lastcall_jobs j SET status = f.status, attempts = j.attempts - f.refund::int, crashes = 0,
			last_error = coalesce(nullif(f.error, ''), j.last_error),
			result = coalesce(nullif(f.result, '')::json, j.result),
			checkpoint = CASE WHEN f.status <> 'completed' THEN coalesce(nullif(f.checkpoint, '')::json, j.checkpoint) END,
			run_at = CASE WHEN f.status = 'pending' THEN now() + f.delay * interval '1 ms' ELSE j.run_at END,
			finished_at = CASE WHEN f.status <> 'pending' THEN now() END
		FROM unnest($4::uuid[], $5::int[], $6::text[], $7::bool[], $8::bigint[], $9::text[], $10::text[], $11::text[])
			AS f(id, delivery, status, refund, delay, error, result, checkpoint)
		-- The concatenations leave the planner no index but the primary key.
		WHERE j.id = ANY ($4::uuid[]) AND j.id = f.id AND j.delivery = f.delivery AND j.worker = $1 AND j.status || '' = 'running'
	)
	UPDATE lastcall_jobs j SET status = 'running', worker = $1, queued_at = NULL, started_at = now(),
		attempts = j.attempts + (j.status = 'pending')::int
	FROM unnest($2::uuid[], $3::int[]) AS c(id, delivery)
	WHERE j.id = ANY ($2::uuid[]) AND j.id = c.id AND j.delivery = c.delivery
		AND CASE j.status WHEN 'pending' THEN j.queued_at IS NOT NULL WHEN 'running' THEN j.worker = $1 END
	RETURNING j.id, j.delivery, j.attempts, j.max_attempts, j.timeout_ms, j.payload, j.headers, j.checkpoint`

func (s *Service) apply(ctx context.Context, db *sqlx.DB, steps []*step) error {
	if len(steps) == 0 {
		return nil
	}
	var (
		claims, outcomes                     []delivery
		statuses, errs, results, checkpoints pq.StringArray
		refunds                              pq.BoolArray
		delays                               pq.Int64Array
		claimants                            = map[delivery]*step{}
	)
	for _, t := range steps {
		if t.status == Running {
			claims, claimants[t.delivery], t.claimed = append(claims, t.delivery), t, nil
			continue
		}
		outcomes, statuses, errs = append(outcomes, t.delivery), append(statuses, string(t.status)), append(errs, t.lastError)
		results, checkpoints = append(results, string(t.result)), append(checkpoints, string(t.checkpoint))
		refunds, delays = append(refunds, t.refund), append(delays, t.delay.Milliseconds())
	}
	claimIDs, claimNumbers := keysOf(claims)
	ids, numbers := keysOf(outcomes)
	rows, err := db.QueryContext(ctx, stepQuery, s.name, claimIDs, claimNumbers, ids, numbers, statuses, refunds, delays, errs, results, checkpoints)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		var d delivery
		var c claimed
		if err := rows.Scan(&d.ID, &d.Number, &c.attempts, &c.maxAttempts, &c.timeoutMS, &c.payload, &c.headers, &c.checkpoint); err != nil {
			return err
		}
		if t := claimants[d]; t != nil {
			t.claimed = &c
		}
	}
	return rows.Err() // the commit's too
}
