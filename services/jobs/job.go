// Package jobs is work with a row in Postgres: it exists if and only if its
// transaction commits, and its outcome can be looked up. Jobs share the handlers,
// workers and queue names of tasks, and never pass through Redis.
package jobs

import (
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"github.com/lastcall/lastcall/services/api"
	"github.com/lastcall/lastcall/services/internal/jobstore"
	"github.com/lastcall/lastcall/supervisor/defend"
)

// A Status is where a job stands. It is a string.
type Status = jobstore.Status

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
	ID             string          `json:"id"`
	Type           string          `json:"type"`
	Queue          string          `json:"queue"`
	Payload        json.RawMessage `json:"payload"`
	Status         Status          `json:"status"`
	Attempts       int             `json:"attempts"`
	MaxAttempts    int             `json:"max_attempts"`
	LastError      string          `json:"last_error,omitempty"`
	Result         json.RawMessage `json:"result,omitempty"`
	Checkpoint     json.RawMessage `json:"checkpoint,omitempty"`
	IdempotencyKey string          `json:"idempotency_key,omitempty"`
	CreatedAt      time.Time       `json:"created_at"`
	RunAt          time.Time       `json:"run_at"`
	StartedAt      *time.Time      `json:"started_at,omitempty"`
	FinishedAt     *time.Time      `json:"finished_at,omitempty"`

	Tenant string `json:"tenant,omitempty"`
	Keys   Keys   `json:"keys,omitempty"`
	Unique string `json:"unique,omitempty"` // until its first run

	// WaitingFor says in words which key, job or children hold a pending job back, if any do.
	WaitingFor string `json:"waiting_for,omitempty"`

	// FailureHook is the ID of the job that runs this one's [Type.OnFailure]. A retry clears it.
	FailureHook string `json:"failure_hook,omitempty"`

	// Progress is what its handler last gave to [SetProgress]. While it waits for
	// children, or if it has reported none, it is how many of those have ended.
	Progress Progress `json:"progress,omitzero"`

	// Parent is the ID of the job whose [Type.Gather] submitted this one.
	Parent string `json:"parent,omitempty"`
}

// Keys are a job's limits, rates and order, as in "limit:endpoint:7", "rate:60s:partner"
// and "order:account:3". It is a slice of strings.
type Keys = jobstore.Keys

// The errors that a caller can do something about. Test with [errors.Is].
var (
	ErrInvalid  = jobstore.ErrInvalid
	ErrNotFound = jobstore.ErrNotFound
	ErrConflict = jobstore.ErrConflict
)

// Fail is [api.Fail], except that it answers this package's errors with 400,
// 404, 409 or 503, and their text.
func Fail(w http.ResponseWriter, r *http.Request, err error) {
	err = defend.Error(err)
	switch {
	case errors.Is(err, ErrInvalid):
		api.Error(w, http.StatusBadRequest, err.Error())
	case errors.Is(err, ErrNotFound):
		api.Error(w, http.StatusNotFound, err.Error())
	case errors.Is(err, ErrConflict):
		api.Error(w, http.StatusConflict, err.Error())
	case errors.Is(err, ErrDraining):
		w.Header().Set("Retry-After", "1")
		api.Error(w, http.StatusServiceUnavailable, ErrDraining.Error())
	default:
		api.Fail(w, r, err)
	}
}
