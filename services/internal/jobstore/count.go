package jobstore

import "context"

// What a count may read, so that its time does not grow with the table.
const (
	countedRows  = 40_000
	sampledPages = 1000
)

var countSQL, estimateSQL, servedSQL = statement("count"), statement("estimate"), statement("served")

// Counts are the jobs of one queue that have not completed or been cancelled.
type Counts struct {
	Waiting       int     `json:"waiting"` // due, and not claimed
	Running       int     `json:"running"`
	Scheduled     int     `json:"scheduled"`
	Retrying      int     `json:"retrying"`
	Failed        int     `json:"failed"`
	OldestSeconds float64 `json:"oldest_seconds"`      // how long the next job has waited
	Held          int     `json:"held"`                // by its keys though it is due, or by its children
	Estimated     bool    `json:"estimated,omitempty"` // a large count is from a sample
}

type tally struct {
	Queue         string  `db:"queue"`
	State         string  `db:"state"`
	Jobs          int     `db:"jobs"`
	Capped        bool    `db:"capped"`
	Running       int     `db:"running"`
	OldestSeconds float64 `db:"oldest_seconds"`
}

// Count returns the counts of each queue that has any.
func (s *Store) Count(ctx context.Context) (map[string]Counts, error) {
	var tallies []tally
	err := ask(ctx, s.scans, func(ctx context.Context) error {
		if err := s.pool.Own.SelectContext(ctx, &tallies, countSQL, countedRows); err != nil {
			return err
		}
		return s.estimateCapped(ctx, tallies)
	})
	queues := map[string]Counts{}
	for _, t := range tallies {
		counts := queues[t.Queue]
		counts.Estimated = counts.Estimated || t.Capped
		switch t.State {
		case "waiting":
			counts.Waiting = t.Jobs
			counts.Running = t.Running
			counts.OldestSeconds = t.OldestSeconds
		case "held":
			counts.Held = t.Jobs
		case "scheduled":
			counts.Scheduled = t.Jobs
		case "retrying":
			counts.Retrying = t.Jobs
		case "failed":
			counts.Failed = t.Jobs
		}
		queues[t.Queue] = counts
	}
	return queues, err
}

// estimateCapped raises the counts that were cut short to what a sample says.
func (s *Store) estimateCapped(ctx context.Context, tallies []tally) error {
	capped := map[[2]string]*tally{}
	for i, t := range tallies {
		if t.Capped {
			capped[[2]string{t.Queue, t.State}] = &tallies[i]
		}
	}
	if len(capped) == 0 {
		return nil
	}
	var estimates []tally
	err := s.pool.Own.SelectContext(ctx, &estimates, estimateSQL, sampledPages)
	for _, estimate := range estimates {
		if t := capped[[2]string{estimate.Queue, estimate.State}]; t != nil {
			t.Jobs = max(t.Jobs, estimate.Jobs)
		}
	}
	return err
}

// Served returns the queues from which some live worker claims jobs.
func (s *Store) Served(ctx context.Context) (queues []string, err error) {
	err = ask(ctx, s.lookups, func(ctx context.Context) error {
		return s.pool.Own.SelectContext(ctx, &queues, servedSQL, DeadAfter.Seconds())
	})
	return queues, err
}
