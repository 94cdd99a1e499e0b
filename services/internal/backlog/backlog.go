// Package backlog tells what waits in each queue: its tasks in Redis and its jobs
// in Postgres, side by side. Every view for operators reads it from here.
package backlog

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/lastcall/lastcall/infra/queue"
	"github.com/lastcall/lastcall/services/internal/jobstore"
)

// A Backlog is all queues at one moment. A server that is away leaves its part
// empty, and has an error.
type Backlog struct {
	Queues  []Queue `json:"queues"`  // by name
	Workers int     `json:"workers"` // live asynq servers

	RedisErr    error `json:"-"`
	PostgresErr error `json:"-"`
}

// A Queue is the tasks and the jobs of one name.
type Queue struct {
	queue.Counts
	Jobs     *jobstore.Counts `json:"jobs"`     // nil if Postgres is away
	Unserved bool             `json:"unserved"` // it has work that is due, and no live worker to take it
}

// LongestWait is that of the next task or the next job, in seconds.
func (q Queue) LongestWait() float64 {
	if q.Jobs == nil {
		return q.OldestSeconds
	}
	return max(q.OldestSeconds, q.Jobs.OldestSeconds)
}

// A Reader reads the backlog.
type Reader struct {
	Queue *queue.Client
	Jobs  *jobstore.Store

	mu       sync.Mutex
	kept     jobsPart
	keptTill time.Time
}

type jobsPart struct {
	counts map[string]jobstore.Counts
	served []string
}

// Read asks both servers at once.
func (r *Reader) Read(ctx context.Context) Backlog {
	var b Backlog
	var tasks queue.Stats
	var both sync.WaitGroup
	both.Go(func() { tasks, b.RedisErr = r.Queue.Stats(ctx) })
	jobs, err := r.readJobs(ctx)
	both.Wait()
	b.PostgresErr = err
	b.Workers = tasks.Workers

	byName := map[string]queue.Counts{}
	for name := range jobs.counts {
		byName[name] = queue.Counts{Name: name}
	}
	for _, counts := range tasks.Queues {
		byName[counts.Name] = counts
	}
	b.Queues = []Queue{}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		q := Queue{Counts: byName[name]}
		q.Unserved = q.Pending > 0 && !slices.Contains(tasks.Served, name)
		if err == nil {
			counts := jobs.counts[name]
			q.Jobs = &counts
			q.Unserved = q.Unserved || counts.Waiting > 0 && !slices.Contains(jobs.served, name)
		}
		b.Queues = append(b.Queues, q)
	}
	r.markPaused(ctx, b, tasks)
	return b
}

// markPaused asks about the queues that have only had jobs, of which Redis has no list.
func (r *Reader) markPaused(ctx context.Context, b Backlog, tasks queue.Stats) {
	if b.RedisErr != nil || len(b.Queues) == len(tasks.Queues) {
		return
	}
	var names []string
	for _, q := range b.Queues {
		names = append(names, q.Name)
	}
	paused, _ := r.Queue.Paused(ctx, names) // Redis has just answered
	for i, q := range b.Queues {
		b.Queues[i].Paused = q.Paused || paused[q.Name]
	}
}

// readJobs keeps an answer for some times as long as it took. So however many
// callers ask, and /worker/status is open to all, Postgres spends little on them.
func (r *Reader) readJobs(ctx context.Context) (jobsPart, error) {
	const keepFor, atMost = 4, time.Second
	r.mu.Lock()
	kept, fresh := r.kept, time.Now().Before(r.keptTill)
	r.mu.Unlock()
	if fresh {
		return kept, nil
	}

	began := time.Now()
	counts, err := r.Jobs.Count(ctx)
	if err != nil {
		return jobsPart{}, err
	}
	served, err := r.Jobs.Served(ctx)
	if err != nil {
		return jobsPart{}, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.kept = jobsPart{counts, served}
	r.keptTill = time.Now().Add(min(keepFor*time.Since(began), atMost))
	return r.kept, nil
}
