package jobs

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"

	"github.com/lastcall/lastcall/infra/logging"
	"github.com/lastcall/lastcall/infra/queue"
	"github.com/lastcall/lastcall/services/internal/strictjson"
	"github.com/lastcall/lastcall/supervisor/defend"
)

// An Option changes one default of a submission.
type Option func(*submission)

// Queue names the queue; the default is "default".
func Queue(name string) Option { return func(s *submission) { s.Queue = name } }

// RunAt holds the job back until t.
func RunAt(t time.Time) Option { return func(s *submission) { s.RunAt = t.UTC() } }

// MaxAttempts is how many runs may fail before the job does; the default is 25.
func MaxAttempts(n int) Option { return func(s *submission) { s.MaxAttempts = n } }

// Timeout limits each run; the default is 30 minutes.
func Timeout(d time.Duration) Option { return func(s *submission) { s.timeout = d } }

// IdempotencyKey makes a second submission with this key return the first job,
// for as long as that is kept. One that differs from the first is [ErrConflict].
func IdempotencyKey(key string) Option { return func(s *submission) { s.IdempotencyKey = key } }

const (
	maxName    = 255 // bytes in a queue's name or a key
	maxTimeout = 365 * 24 * time.Hour
)

// A submission is a job on its way into the table.
type submission struct {
	Job
	timeout     time.Duration
	headers     string
	fingerprint string
	queued      bool  // this process sends its first delivery
	err         error // about this one, and not the rest of its batch
}

// Preview returns the job that Submit would store, or the error with which it
// would refuse these arguments.
func (c *Client) Preview(jobType string, payload any, opts ...Option) (Job, error) {
	s, err := c.prepare(context.Background(), jobType, payload, opts)
	if err != nil {
		return Job{}, err
	}
	return s.Job, nil
}

func (c *Client) prepare(ctx context.Context, jobType string, payload any, opts []Option) (s *submission, err error) {
	s = &submission{Job: Job{ID: uuid.Must(uuid.NewV7()).String(), Type: jobType, Status: Pending, MaxAttempts: 25}, timeout: 30 * time.Minute}
	for _, opt := range opts {
		opt(s)
	}
	s.Queue = cmp.Or(s.Queue, "default")
	if s.Payload, err = encode(payload); err != nil {
		return nil, fmt.Errorf("%w: the payload %w", ErrInvalid, err)
	}
	if err := c.tasks.Check(jobType, s.Payload); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	if mistake := s.mistake(); mistake != "" {
		return nil, fmt.Errorf("%w: %s", ErrInvalid, mistake)
	}
	if tags := logging.TagsOf(ctx); tags != (logging.Tags{}) {
		headers, _ := json.Marshal(maps.Collect(tags.Headers)) // strings always encode
		s.headers = string(headers)
	}
	if s.IdempotencyKey != "" {
		s.fingerprint = s.digest()
	}
	return s, nil
}

func (s *submission) mistake() string {
	switch {
	case !storable(s.Type + " " + s.Queue + " " + s.IdempotencyKey):
		return "its type, queue or idempotency key " + unstorable
	case max(len(s.Type), len(s.Queue), len(s.IdempotencyKey)) > maxName:
		return fmt.Sprintf("its type, queue and idempotency key may have %d bytes each", maxName)
	case strings.TrimSpace(s.Queue) == "":
		return "its queue is blank"
	case s.MaxAttempts < 1 || s.MaxAttempts > math.MaxInt32:
		return "max_attempts must be at least 1, and fit 32 bits"
	case s.timeout < time.Millisecond || s.timeout > maxTimeout:
		return "timeout must be from 1ms to a year"
	case s.RunAt.Year() < 1 || s.RunAt.Year() > 9998:
		return "run_at must be within the years 1 to 9998"
	}
	return ""
}

// digest is the same for payloads that differ only in spaces and key order.
func (s *submission) digest() string {
	var payload any
	_ = strictjson.Decode(s.Payload, &payload, false) // encode has checked it
	text, _ := json.Marshal([]any{s.Type, s.Queue, payload, s.RunAt, s.MaxAttempts, s.timeout})
	return fmt.Sprintf("%x", sha256.Sum256(text))
}

const unstorable = "holds text that Postgres cannot store: a NUL, a lone surrogate or invalid UTF-8"

func storable(text string) bool { return utf8.ValidString(text) && !strings.Contains(text, "\x00") }

// escapes matches each escape in JSON; its group, those that Postgres refuses.
var escapes = regexp.MustCompile(`\\(?:u[dD][89abAB]..\\u[dD][c-fC-F]|(u0000|u[dD][89a-fA-F])|.)`)

// encode returns a payload, result or checkpoint as JSON that Postgres takes.
// A []byte is taken to be JSON already.
func encode(value any) (_ json.RawMessage, err error) {
	defer func() {
		if v := recover(); v != nil { // the scheduler encodes on a goroutine of its own
			err = errors.New("panicked while it was encoded: " + defend.Text(v))
		}
	}()
	if raw, ok := value.([]byte); ok {
		value = json.RawMessage(raw)
	}
	data, err := json.Marshal(value)
	if err != nil {
		return nil, fmt.Errorf("is not JSON: %w", err)
	}
	if len(data) > queue.MaxPayload {
		return nil, fmt.Errorf("has %d bytes; the limit is %d", len(data), queue.MaxPayload)
	}
	ok := utf8.Valid(data)
	for rest := data; ok; {
		m := escapes.FindSubmatchIndex(rest)
		if m == nil {
			return data, nil
		}
		ok, rest = m[2] < 0, rest[m[1]:]
	}
	return nil, fmt.Errorf("%s", unstorable)
}
