// Package jobstore is all that reads and writes jobs in Postgres. Its statements
// are in the folder sql, and call the functions that the migrations define.
//
//	submit ─→ pending ─→ claim ─→ running ─→ completed, failed or cancelled
//	             ↑                   │
//	             └───────────────────┘ retry, yield, drain, dead worker
//
// Each claim of a job has a number. Only the latest can record an outcome.
package jobstore

import (
	"context"
	"database/sql"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/jmoiron/sqlx"
	"golang.org/x/sync/semaphore"

	"github.com/lastcall/lastcall/infra/batch"
	"github.com/lastcall/lastcall/infra/postgres"
	"github.com/lastcall/lastcall/infra/wait"
	"github.com/lastcall/lastcall/services/internal/executor"
)

// A Status is where a job stands.
type Status string

// The statuses, as package jobs documents them.
const (
	Pending   Status = "pending"
	Running   Status = "running"
	Completed Status = "completed"
	Failed    Status = "failed"
	Cancelled Status = "cancelled"
)

// A Job is a row of lastcall_jobs. It converts to package jobs' type.
type Job struct {
	ID             string          `db:"id"`
	Type           string          `db:"type"`
	Queue          string          `db:"queue"`
	Payload        json.RawMessage `db:"payload"`
	Status         Status          `db:"status"`
	Attempts       int             `db:"attempts"`
	MaxAttempts    int             `db:"max_attempts"`
	LastError      string          `db:"last_error"`
	Result         json.RawMessage `db:"result"`
	Checkpoint     json.RawMessage `db:"checkpoint"`
	IdempotencyKey string          `db:"idempotency_key"`
	CreatedAt      time.Time       `db:"created_at"`
	RunAt          time.Time       `db:"run_at"`
	StartedAt      *time.Time      `db:"started_at"`
	FinishedAt     *time.Time      `db:"finished_at"`
	Tenant         string          `db:"tenant"`
	Keys           Keys            `db:"keys"`
	Unique         string          `db:"unique_key"`
	WaitingFor     string          `db:"waiting_for"`
	FailureHook    string          `db:"failure_hook"`
	Progress       JobProgress     `db:"progress"`
	Parent         string          `db:"parent"`
}

// The errors that package jobs shows to its callers.
var (
	ErrInvalid  = errors.New("invalid job")
	ErrNotFound = errors.New("no such job")
	ErrConflict = errors.New("conflict")
	ErrLost     = errors.New("the job is no longer this run's")
)

// queryTimeout bounds a call that someone waits for.
const queryTimeout = 3 * time.Second

// A Store is one process's way to the jobs.
type Store struct {
	inHand    atomic.Int64
	prunedTo  atomic.Pointer[string] // the ID after which the next Prune goes on, or nil
	pool      *postgres.Pool
	handlers  *executor.Handlers
	defaults  map[string]*Submission // by type
	inserts   batch.Batcher[*Submission]
	announcer announcer
	hooked    []string // the types that have a hook for failures

	stepWrites     batch.Batcher[*stepWrite]
	progressWrites batch.Batcher[progressWrite]
	waiters        waiters

	patience time.Duration // of a scan
	totals   keptTotals

	// Permits keep a crowd of callers from queueing for the pool ahead of the
	// worker. Only scans can be slow, and lookups never wait behind them.
	lookups, scans *semaphore.Weighted
	actions        *semaphore.Weighted // keeps actions on many to one of the scans' permits
}

// New returns a store that takes the jobs that fit these handlers.
func New(pool *postgres.Pool, handlers *executor.Handlers) *Store {
	s := &Store{pool: pool, handlers: handlers, lookups: semaphore.NewWeighted(3), scans: semaphore.NewWeighted(2)}
	s.patience = scanPatience
	s.actions = semaphore.NewWeighted(1)
	s.defaults = map[string]*Submission{}
	s.inserts = batch.Batcher[*Submission]{
		Flush: s.flush,
		Size:  func(sub *Submission) int { return len(sub.Payload) },
		Lanes: 2,
	}
	s.stepWrites = batch.Batcher[*stepWrite]{Flush: s.flushSteps, Size: (*stepWrite).size, Lanes: 2}
	s.progressWrites = batch.Batcher[progressWrite]{Flush: s.flushProgress, Size: progressWrite.size, Lanes: 1}
	return s
}

// InHand counts the jobs that this process has started and not yet logged.
func (s *Store) InHand() *atomic.Int64 { return &s.inHand }

//go:embed sql
var files embed.FS

var (
	comments = regexp.MustCompile(`(?m)^--.*\n`)
	includes = regexp.MustCompile(`\{(columns|action_columns|standing|scan)\}`)
)

// statement returns a file of the folder sql, with the files that it includes.
func statement(name string) string {
	file, err := files.ReadFile("sql/" + name + ".sql")
	if err != nil {
		panic(err)
	}
	text := comments.ReplaceAllString(string(file), "")
	return includes.ReplaceAllStringFunc(text, func(name string) string { return statement(strings.Trim(name, "{}")) })
}

// ask runs a caller's query with one of the permits. A query that meets a lock
// fails at once and is tried again, so that a caller who waits holds nothing.
func ask(ctx context.Context, permits *semaphore.Weighted, query func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	for rest := 2 * time.Millisecond; ; rest = min(2*rest, 250*time.Millisecond) {
		if err := permits.Acquire(ctx, 1); err != nil {
			return err
		}
		err := query(ctx)
		permits.Release(1)
		if !postgres.IsLocked(err) {
			return err
		}
		if !wait.For(ctx, rest) {
			return fmt.Errorf("another transaction holds the job or its key: %w", ctx.Err())
		}
	}
}

var (
	getSQL    = statement("get")
	retrySQL  = statementOn("retry", "which_job")
	cancelSQL = statementOn("cancel", "which_job")
)

// statementOn returns a statement that changes the jobs which another file picks.
func statementOn(name, which string) string {
	return strings.Replace(statement(name), "{which}", statement(which), 1)
}

// Get returns the job with this ID.
func (s *Store) Get(ctx context.Context, id string) (Job, error) { return s.one(ctx, nil, getSQL, id) }

// Retry makes a job due now, with a fresh set of attempts if it had ended.
func (s *Store) Retry(ctx context.Context, id string) (Job, error) { return s.RetryTx(ctx, nil, id) }

// RetryTx is Retry in a transaction, if that is not nil.
func (s *Store) RetryTx(ctx context.Context, tx *sqlx.Tx, id string) (Job, error) {
	return s.retry(ctx, tx, retrySQL, id)
}

func (s *Store) retry(ctx context.Context, tx *sqlx.Tx, query, id string, args ...any) (Job, error) {
	job, err := s.change(ctx, tx, query, id, "retried", args...)
	lostRace := postgres.IsRefusal(err) // the unique key was taken during the statement
	if lostRace || errors.Is(err, ErrConflict) && job.Status == Cancelled {
		return job, fmt.Errorf("%w: another job waits with its unique key", ErrConflict)
	}
	return job, err
}

// Cancel ends a job that has not completed, and its descendants.
func (s *Store) Cancel(ctx context.Context, id string) (Job, error) {
	return s.cancel(ctx, cancelSQL, id)
}

func (s *Store) cancel(ctx context.Context, query, id string, args ...any) (Job, error) {
	job, err := s.change(ctx, nil, query, id, "cancelled", args...)
	if err == nil && job.Progress != (JobProgress{}) { // every parent has some
		s.cancelDescendants(ctx)
	}
	return job, err
}

// CancelTx is Cancel in a transaction, if that is not nil. It leaves the descendants to the workers.
func (s *Store) CancelTx(ctx context.Context, tx *sqlx.Tx, id string) (Job, error) {
	return s.change(ctx, tx, cancelSQL, id, "cancelled")
}

// one runs a query for one job. In a transaction it waits for a lock, since to fail would abort that.
func (s *Store) one(ctx context.Context, tx *sqlx.Tx, query, id string, args ...any) (Job, error) {
	var job Job
	if tx == nil {
		err := s.getByID(ctx, &job, query, id, args...)
		return job, err
	}
	parsed, err := uuid.Parse(id)
	if err != nil {
		return Job{}, ErrNotFound
	}
	err = tx.GetContext(ctx, &job, strings.ReplaceAll(query, " NOWAIT", ""), append([]any{parsed.String()}, args...)...)
	if errors.Is(err, sql.ErrNoRows) {
		return Job{}, ErrNotFound
	}
	return job, err
}

func (s *Store) change(ctx context.Context, tx *sqlx.Tx, query, id, verb string, args ...any) (Job, error) {
	job, err := s.one(ctx, tx, query, id, args...)
	if !errors.Is(err, ErrNotFound) {
		return job, err
	}
	job, err = s.one(ctx, tx, getSQL, id)
	if err != nil {
		return Job{}, err
	}
	return job, fmt.Errorf("%w: a %s job cannot be %s", ErrConflict, job.Status, verb)
}
