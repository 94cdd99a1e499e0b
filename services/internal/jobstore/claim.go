package jobstore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jmoiron/sqlx"
)

// A Ref names one claim of one job.
type Ref struct {
	ID     string `db:"id"`
	Number int64  `db:"claim"`
}

// A Claim is a job in the hands of a worker.
type Claim struct {
	Ref
	Lane
	Attempt, MaxAttempts int
	Timeout              time.Duration
	Suspect              bool // workers have died under it, so it runs beside no other suspect
	IsChild              bool
	Payload              []byte
	Headers              map[string]string
	Resume               []byte // the checkpoint of an earlier run

	worker             string
	place              string                          // the ctid of its row, when it was claimed
	result, checkpoint atomic.Pointer[json.RawMessage] // for the outcome

	store    *Store
	left     atomic.Pointer[error] // why the run must end
	steps    runSteps
	progress runProgress
}

type claimKey struct{}

// WithClaim returns the context for a job's handler.
func (s *Store) WithClaim(ctx context.Context, c *Claim) context.Context {
	c.store = s
	return context.WithValue(ctx, claimKey{}, c)
}

// ErrNotJob is the error of [ClaimOf] in a plain task.
var ErrNotJob = errors.New("the context is not a job's: pass on the handler's context, and submit a plain task as a job")

// ClaimOf returns the job that a handler is running.
func ClaimOf(ctx context.Context) (*Claim, error) {
	if c, ok := ctx.Value(claimKey{}).(*Claim); ok {
		return c, nil
	}
	return nil, ErrNotJob
}

// Leave notes why the run must end, and returns reason. The first reason stands for
// the handler's result, whatever that returns. Complete and further steps refuse with it.
func (c *Claim) Leave(reason error) error {
	c.left.CompareAndSwap(nil, &reason)
	return reason
}

// Left returns the first reason that [Claim.Leave] was given, or nil.
func (c *Claim) Left() error {
	if reason := c.left.Load(); reason != nil {
		return *reason
	}
	return nil
}

var completeSQL, checkpointSQL = statement("complete"), statement("checkpoint")

// Complete marks the job completed through db. A nil result is the one kept.
func (c *Claim) Complete(ctx context.Context, db sqlx.ExecerContext, result any) error {
	if reason := c.Left(); reason != nil {
		return reason
	}
	if result == nil {
		result = c.result.Load()
	}
	return c.write(ctx, db, completeSQL, result)
}

// Checkpoint stores the job's progress through db.
func (c *Claim) Checkpoint(ctx context.Context, db sqlx.ExecerContext, state any) error {
	return c.write(ctx, db, checkpointSQL, state)
}

func (c *Claim) write(ctx context.Context, db sqlx.ExecerContext, query string, value any) error {
	data, err := encodeState(value)
	if err != nil {
		return err
	}
	result, err := db.ExecContext(ctx, query, c.ID, c.Number, c.worker, string(data))
	if err != nil {
		return err
	}
	if rows, _ := result.RowsAffected(); rows == 0 {
		return ErrLost
	}
	return nil
}

// KeepResult has a result stored with the run's outcome.
func (c *Claim) KeepResult(result any) error { return keep(&c.result, result) }

// KeepCheckpoint has a checkpoint stored with the run's outcome.
func (c *Claim) KeepCheckpoint(state any) error { return keep(&c.checkpoint, state) }

func keep(place *atomic.Pointer[json.RawMessage], value any) error {
	data, err := encodeState(value)
	if err == nil {
		place.Store(&data)
	}
	return err
}

func encodeState(value any) (json.RawMessage, error) {
	data, err := encode(value)
	if err != nil {
		return nil, fmt.Errorf("the result or checkpoint %w", err)
	}
	return data, nil
}

// A Verdict is what becomes of a job after a claim.
type Verdict string

// The verdicts. The last five spend no attempt, and the last two keep the job's
// place in its lane.
const (
	Complete    Verdict = "completed"
	Fail        Verdict = "failed"
	Cancel      Verdict = "cancelled"
	Retry       Verdict = "retry"
	Snoozed     Verdict = "snoozed"
	Parked      Verdict = "parked"
	Yielded     Verdict = "yielded"
	Interrupted Verdict = "interrupted"
	Unstarted   Verdict = "unstarted"
)

// Status is that of a job with this verdict.
func (v Verdict) Status() Status {
	if v == Complete || v == Fail || v == Cancel {
		return Status(v)
	}
	return Pending
}

// An Outcome is the end of a claim. Storing it twice does no harm.
type Outcome struct {
	Ref
	Verdict Verdict
	Delay   time.Duration // before a retry, or of a snooze

	place              string
	failure            string // as describe gives it
	result, checkpoint json.RawMessage
}

// Outcome ends the claim with what its handler has kept. failure may be nil.
func (c *Claim) Outcome(verdict Verdict, failure error) Outcome {
	o := Outcome{Ref: c.Ref, Verdict: verdict, place: c.place}
	if failure != nil {
		o.failure = describe(failure)
	}
	if result := c.result.Load(); result != nil {
		o.result = *result
	}
	if checkpoint := c.checkpoint.Load(); checkpoint != nil {
		o.checkpoint = *checkpoint
	}
	return o
}

// Size is the bytes that it takes to send.
func (o Outcome) Size() int { return len(o.failure) + len(o.result) + len(o.checkpoint) }

// ErrRefused is why a job fails whose outcome Postgres does not take.
var ErrRefused = errors.New("its outcome was refused by Postgres")

// Refused is the outcome that stands in for one that Postgres does not take.
func (o Outcome) Refused() Outcome {
	return Outcome{Ref: o.Ref, Verdict: Fail, failure: describe(ErrRefused)}
}
