package jobs

import (
	"context"
	"encoding/json"
	"time"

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
	return s.apply(ctx, steps)
}

// apply calls the function that the migrations define.
func (s *Service) apply(ctx context.Context, steps []*step) error {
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
	rows, err := s.pool.Own.QueryContext(ctx, `SELECT id, delivery, attempts, max_attempts, timeout_ms, payload, headers, checkpoint
		FROM lastcall_step($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)`,
		s.name, claimIDs, claimNumbers, ids, numbers, statuses, refunds, delays, errs, results, checkpoints)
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
