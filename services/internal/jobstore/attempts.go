package jobstore

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/lib/pq"

	"github.com/lastcall/lastcall/services/internal/executor"
)

// The most bytes that are kept of an error's text.
const (
	maxLastError = 4 << 10
	maxError     = 64 << 10 // in an attempt; its stack has as many
)

// An Attempt is one run of a job. Package jobs documents it.
type Attempt struct {
	Run       int64      `db:"run" json:"run"`
	Number    int        `db:"number" json:"number"`
	Instance  string     `db:"instance" json:"instance,omitempty"`
	StartedAt *time.Time `db:"started_at" json:"started_at,omitempty"`
	EndedAt   *time.Time `db:"ended_at" json:"ended_at,omitempty"`
	Outcome   string     `db:"outcome" json:"outcome"`
	Error     string     `db:"error" json:"error,omitempty"`
	Stack     string     `db:"stack" json:"stack,omitempty"`
}

var attemptsSQL = statement("attempts")

// Attempts returns the runs of a job that are kept, the oldest first.
func (s *Store) Attempts(ctx context.Context, id string) ([]Attempt, error) {
	parsed, err := uuid.Parse(id)
	if err != nil {
		return nil, ErrNotFound
	}
	var attempts []Attempt
	err = ask(ctx, s.lookups, func(ctx context.Context) error {
		return s.pool.Own.SelectContext(ctx, &attempts, attemptsSQL, parsed.String())
	})
	switch {
	case err != nil:
		return nil, err
	case len(attempts) == 0:
		return nil, ErrNotFound
	case attempts[0].Outcome == "":
		return nil, nil
	}
	return attempts, nil
}

// describe returns a failure as lastcall_record takes it: the text of an array of the
// job's last error, and the attempt's outcome, error and stack.
func describe(failure error) string {
	outcome, stack := "failed", ""
	if fault, ok := errors.AsType[*executor.Fault](failure); ok {
		stack = fault.Stack
		switch {
		case fault.Panicked:
			outcome = "panicked"
		case fault.TimedOut:
			outcome = "timed_out"
		}
	}
	text := failure.Error()
	parts := pq.StringArray{fit(text, maxLastError), outcome, fit(text, maxError), fit(stack, maxError)}
	array, _ := parts.Value() // it never fails
	return fmt.Sprint(array)
}

// fit makes text storable in so many bytes, and ends it with a mark if it had to be cut.
func fit(text string, limit int) string {
	kept := strings.ToValidUTF8(text[:min(len(text), limit)], "\uFFFD")
	kept = strings.ReplaceAll(kept, "\x00", "\uFFFD")
	if max(len(text), len(kept)) <= limit {
		return kept
	}
	mark := fmt.Sprintf("… [cut from %d bytes]", len(text))
	return strings.ToValidUTF8(kept[:min(len(kept), limit-len(mark))], "") + mark
}
