package jobstore

import (
	"cmp"
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/lastcall/lastcall/infra/logging"
	"github.com/lastcall/lastcall/services/internal/strictjson"
)

const (
	maxName    = 255 // bytes in a type, a queue's name or a key
	maxTimeout = 365 * 24 * time.Hour
)

// A Submission is a job on its way into the table.
type Submission struct {
	Job
	Timeout time.Duration
	Backoff func(attempt int) time.Duration // only among a type's defaults

	keys        []Key
	isUnique    bool
	hasAttempts bool           // an option has set MaxAttempts
	terms       sql.NullString // a lastcall_terms, if it is keyed
	headers     string
	fingerprint string
	err         error // about this one, and not the rest of its batch
}

// Prepare checks and encodes a job, with opts over its type's defaults. It touches no server.
func Prepare[Option ~func(*Submission)](
	ctx context.Context, store *Store, jobType string, payload any, opts []Option,
) (*Submission, error) {
	s, err := PrepareTemplate(store, jobType, payload, opts)
	if err != nil {
		return nil, err
	}
	if !store.handlers.Fits(jobType, payload) {
		if err := store.handlers.Check(jobType, s.Payload); err != nil {
			return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
		}
	}
	var headers map[string]string
	if tags := logging.TagsOf(ctx); tags != (logging.Tags{}) {
		headers = maps.Collect(tags.Headers)
	}
	s.identify(headers)
	if s.IdempotencyKey != "" {
		asked := apply(&standard, opts) // a deploy may change the type's defaults between a request and its repeat
		asked.Type = s.Type
		asked.Payload = s.Payload
		asked.settleTerms()
		s.fingerprint = asked.digest()
	}
	return s, nil
}

// PrepareTemplate is [Prepare] for a stored schedule, whose jobs are made by [Submission.Copy]. It does
// not hold the payload against its handler: like that of a job which has waited through a deploy, it
// may have fields that its type has lost.
func PrepareTemplate[Option ~func(*Submission)](
	store *Store, jobType string, payload any, opts []Option,
) (*Submission, error) {
	s := apply(store.defaultsOf(jobType), opts)
	s.Type = jobType
	var err error
	s.Payload, err = encode(payload)
	if err != nil {
		return nil, fmt.Errorf("%w: the payload %w", ErrInvalid, err)
	}
	if mistake := cmp.Or(s.mistake(), s.mistakeInTerms()); mistake != "" {
		return nil, fmt.Errorf("%w: %s", ErrInvalid, mistake)
	}
	s.settleTerms()
	return s, nil
}

// Copy returns a job like this one, with a new ID and these headers.
func (s *Submission) Copy(headers map[string]string) *Submission {
	copied := *s
	copied.identify(headers)
	return &copied
}

func (s *Submission) identify(headers map[string]string) {
	s.ID = uuid.Must(uuid.NewV7()).String()
	s.headers = ""
	if len(headers) > 0 {
		text, _ := json.Marshal(headers) // strings always encode
		s.headers = string(text)
	}
}

// SetMaxAttempts sets how many runs may fail.
func (s *Submission) SetMaxAttempts(n int) {
	s.MaxAttempts = n
	s.hasAttempts = true
}

// AttemptOnce gives a job one attempt, unless its type says how many it has.
func AttemptOnce(s *Submission) {
	if !s.hasAttempts {
		s.MaxAttempts = 1
	}
}

func (s *Submission) mistake() string {
	switch {
	case !Storable(s.Type) || !Storable(s.Queue) || !Storable(s.IdempotencyKey):
		return "its type, queue or idempotency key " + Unstorable
	case max(len(s.Type), len(s.Queue), len(s.IdempotencyKey)) > maxName:
		return fmt.Sprintf("its type, queue and idempotency key may have %d bytes each", maxName)
	case strings.TrimSpace(s.Queue) == "":
		return "its queue is blank"
	case s.MaxAttempts < 1 || s.MaxAttempts > math.MaxInt32:
		return "max_attempts must be at least 1, and fit 32 bits"
	case s.Timeout < time.Millisecond || s.Timeout > maxTimeout:
		return "timeout must be from 1ms to a year"
	case s.Backoff != nil:
		return "a backoff belongs to its type, so give it to Define"
	case s.RunAt.Year() < 1 || s.RunAt.Year() > 9998:
		return "run_at must be within the years 1 to 9998"
	}
	return ""
}

// digest is the same for payloads that differ only in spaces and key order. It
// is stored, so its form must not change.
func (s *Submission) digest() string {
	var payload any
	_ = strictjson.Decode(s.Payload, &payload, false) // encode has checked it
	parts := []any{s.Type, s.Queue, payload, s.RunAt, s.MaxAttempts, s.Timeout}
	if s.terms.Valid {
		parts = append(parts, s.terms.String)
	}
	text, _ := json.Marshal(parts)
	return fmt.Sprintf("%x", sha256.Sum256(text))
}

// repeats reports whether the job with this fingerprint was asked for as s is. Options
// that were given with that one may since have become the type's defaults.
func (s *Submission) repeats(fingerprint string) bool {
	return fingerprint == s.fingerprint || fingerprint == s.digest()
}

// runAt is NULL for now.
func (s *Submission) runAt() sql.NullString {
	if s.RunAt.IsZero() {
		return sql.NullString{}
	}
	return sql.NullString{String: s.RunAt.Format(time.RFC3339Nano), Valid: true}
}

func (s *Submission) stamp(now time.Time) {
	s.CreatedAt = now
	if s.RunAt.IsZero() {
		s.RunAt = now
	}
}
