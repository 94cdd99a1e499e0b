// Package jobs is work with a row in Postgres: it exists if and only if its
// transaction commits, and its outcome can be looked up.
//
// The row is the truth. Redis carries only a delivery, a small task that says
// "claim this job", so jobs share the handlers, workers and queues of tasks:
//
//	submit ─→ pending ─→ delivery in Redis ─→ claim ─→ running ─→ completed
//	             ↑  ↖ lost: sent again                    │   └─→ failed
//	             └────── retry, yield, dead worker ───────┘
//
// Deliveries are numbered. Only the latest can claim the job, and only the
// worker that claimed it can record an outcome.
package jobs

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/semaphore"

	"github.com/lastcall/lastcall/infra/batch"
	"github.com/lastcall/lastcall/infra/postgres"
	"github.com/lastcall/lastcall/infra/queue"
	"github.com/lastcall/lastcall/services/worker"
)

// A Status is where a job stands.
type Status string

// The statuses of a job. One that waits for a retry is Pending.
const (
	Pending   Status = "pending"
	Running   Status = "running"
	Completed Status = "completed"
	Failed    Status = "failed"
	Cancelled Status = "cancelled"
)

// A Job is a row of the table lastcall_jobs.
type Job struct {
	ID             string          `json:"id" db:"id"`
	Type           string          `json:"type" db:"type"`
	Queue          string          `json:"queue" db:"queue"`
	Payload        json.RawMessage `json:"payload" db:"payload"`
	Status         Status          `json:"status" db:"status"`
	Attempts       int             `json:"attempts" db:"attempts"`
	MaxAttempts    int             `json:"max_attempts" db:"max_attempts"`
	LastError      string          `json:"last_error,omitempty" db:"last_error"`
	Result         json.RawMessage `json:"result,omitempty" db:"result"`
	Checkpoint     json.RawMessage `json:"checkpoint,omitempty" db:"checkpoint"`
	IdempotencyKey string          `json:"idempotency_key,omitempty" db:"idempotency_key"`
	CreatedAt      time.Time       `json:"created_at" db:"created_at"`
	RunAt          time.Time       `json:"run_at" db:"run_at"`
	StartedAt      *time.Time      `json:"started_at,omitempty" db:"started_at"`
	FinishedAt     *time.Time      `json:"finished_at,omitempty" db:"finished_at"`
}

const columns = `id, type, queue, payload, status, attempts, max_attempts, last_error,
	convert_to(coalesce(result::text, ''), 'UTF8') AS result, convert_to(coalesce(checkpoint::text, ''), 'UTF8') AS checkpoint,
	coalesce(idempotency_key, '') AS idempotency_key, created_at, run_at, started_at, finished_at`

// The errors that a caller can do something about. Test with [errors.Is].
var (
	ErrInvalid  = errors.New("invalid job")
	ErrNotFound = errors.New("no such job")
	ErrConflict = errors.New("conflict")
)

// A Client submits jobs and looks them up.
type Client struct {
	pool  *postgres.Pool
	queue *queue.Client
	tasks *worker.Tasks
	log   *slog.Logger

	inserts  batch.Batcher[*submission]
	outgoing chan []delivery // of jobs just inserted
	notifier notifier
	lone     *semaphore.Weighted
}

// NewClient returns a client for the jobs that tasks has handlers for. Its
// submissions reach Redis at once only while a [Service] runs for it.
func NewClient(pool *postgres.Pool, q *queue.Client, tasks *worker.Tasks, log *slog.Logger) *Client {
	c := &Client{pool: pool, queue: q, tasks: tasks, log: log, outgoing: make(chan []delivery, 256), lone: semaphore.NewWeighted(3)}
	c.inserts = batch.Batcher[*submission]{Flush: c.flush, Size: func(s *submission) int { return len(s.Payload) }, Lanes: 2}
	return c
}

// queryTimeout bounds each of this package's calls to Postgres.
const queryTimeout = 3 * time.Second

// alone runs a query for one caller. It may wait for a row's lock, so such
// queries get only half of the connections that batches and heartbeats need.
func (c *Client) alone(ctx context.Context, query func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	if err := c.lone.Acquire(ctx, 1); err != nil {
		return err
	}
	defer c.lone.Release(1)
	return query(ctx)
}

// Get returns the job with this ID.
func (c *Client) Get(ctx context.Context, id string) (Job, error) {
	return c.one(ctx, id, "SELECT "+columns+" FROM lastcall_jobs WHERE id = $1")
}

func (c *Client) one(ctx context.Context, id, query string) (job Job, err error) {
	parsed, err := uuid.Parse(id)
	if err != nil {
		return job, ErrNotFound
	}
	err = c.alone(ctx, func(ctx context.Context) error { return c.pool.Own.GetContext(ctx, &job, query, parsed.String()) })
	if errors.Is(err, sql.ErrNoRows) {
		err = ErrNotFound
	}
	return job, err
}

// Retry gives a failed or cancelled job a fresh set of attempts, and starts a
// pending one now. Its checkpoint stays.
func (c *Client) Retry(ctx context.Context, id string) (Job, error) {
	return c.change(ctx, id, "retried", `
		UPDATE lastcall_jobs SET status = 'pending', run_at = now(), finished_at = NULL, crashes = 0,
			attempts = CASE status WHEN 'pending' THEN attempts ELSE 0 END
		WHERE id = $1 AND status IN ('pending', 'failed', 'cancelled') RETURNING `+columns)
}

// Cancel ends a job that has not completed, or dismisses a failed one. A running
// handler's context ends within a few seconds, and its outcome no longer counts.
func (c *Client) Cancel(ctx context.Context, id string) (Job, error) {
	return c.change(ctx, id, "cancelled", `
		UPDATE lastcall_jobs SET status = 'cancelled', queued_at = NULL, finished_at = coalesce(finished_at, now())
		WHERE id = $1 AND status <> 'completed' RETURNING `+columns)
}

func (c *Client) change(ctx context.Context, id, verb, query string) (Job, error) {
	job, err := c.one(ctx, id, query)
	if errors.Is(err, ErrNotFound) {
		if job, err = c.Get(ctx, id); err == nil {
			err = fmt.Errorf("%w: a %s job cannot be %s", ErrConflict, job.Status, verb)
		}
	}
	return job, err
}
