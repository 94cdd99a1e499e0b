package jobstore

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
)

// A JobState is a status as an operator sees it: a pending job is waiting, scheduled or retrying.
type JobState string

// The states. A job that its keys or its children hold back is waiting.
const (
	StateWaiting   JobState = "waiting"
	StateScheduled JobState = "scheduled"
	StateRetrying  JobState = "retrying"
	StateRunning   JobState = "running"
	StateFailed    JobState = "failed"
	StateCompleted JobState = "completed"
	StateCancelled JobState = "cancelled"

	// StatePending is only for a filter, and stands for the first three.
	StatePending JobState = "pending"
)

// States are those that a job can be in.
var States = []JobState{
	StateWaiting, StateScheduled, StateRetrying, StateRunning, StateFailed, StateCompleted, StateCancelled,
}

func (s JobState) isKnown() bool { return s == StatePending || slices.Contains(States, s) }

// covers reports whether a filter for s lets a job in that state through.
func (s JobState) covers(state JobState) bool {
	isPending := state == StateWaiting || state == StateScheduled || state == StateRetrying
	return s == "" || s == state || s == StatePending && isPending
}

// A Match is an operator's filter. A field that is empty matches any job.
type Match struct {
	State  JobState `json:"status"`
	Type   string   `json:"type"`
	Queue  string   `json:"queue"`
	Tenant string   `json:"tenant"`
	Key    string   `json:"key"`    // of a limit, rate or order, with or without its kind; or a unique or idempotency key
	Error  string   `json:"error"`  // part of the last error, in any case
	Kind   string   `json:"kind"`   // that of a [FailureGroup]
	Parent string   `json:"parent"` // a job's ID
	Blocks string   `json:"blocks"` // "order" for the failed jobs that hold back the rest of theirs
}

// A MatchField is one field of a [Match], by its name in a URL or a flag.
type MatchField struct {
	Name   string
	Value  *string
	phrase string
}

// Fields returns the fields of m.
func (m *Match) Fields() []MatchField {
	return []MatchField{
		{"status", (*string)(&m.State), ""},
		{"type", &m.Type, "of type %q"},
		{"queue", &m.Queue, "in queue %q"},
		{"tenant", &m.Tenant, "of tenant %q"},
		{"key", &m.Key, "with key %q"},
		{"error", &m.Error, "with %q in the last error"},
		{"kind", &m.Kind, "with an error of kind %s"},
		{"parent", &m.Parent, "with parent %s"},
		{"blocks", &m.Blocks, "in the way of an %s"},
	}
}

// MatchOf reads a URL's query, and ignores the names that are not a field's.
func MatchOf(query url.Values) (m Match) {
	for _, field := range m.Fields() {
		*field.Value = query.Get(field.Name)
	}
	return m
}

// Values is the reverse of [MatchOf].
func (m Match) Values() url.Values {
	query := url.Values{}
	for _, field := range m.Fields() {
		if *field.Value != "" {
			query.Set(field.Name, *field.Value)
		}
	}
	return query
}

// String describes the jobs, as in `failed jobs of type "mail"`.
func (m Match) String() string {
	text := strings.TrimSpace(string(m.State) + " jobs")
	for _, field := range m.Fields()[1:] {
		if *field.Value != "" {
			text += " " + fmt.Sprintf(field.phrase, *field.Value)
		}
	}
	return text
}

// Check returns an [ErrInvalid] if m makes no sense.
func (m Match) Check() error {
	const maxLength = 1000
	for _, field := range m.Fields() {
		switch {
		case !Storable(*field.Value):
			return badFilter("%s %s", field.Name, Unstorable)
		case len(*field.Value) > maxLength:
			return badFilter("%s may have %d bytes", field.Name, maxLength)
		}
	}
	_, badKind := strconv.ParseUint(m.Kind, 16, 64)
	switch {
	case m.State != "" && !m.State.isKnown():
		return badFilter("status must be waiting, scheduled, retrying, pending, running, failed, completed or cancelled")
	case m.Kind != "" && badKind != nil:
		return badFilter("kind must be that of a group of failures")
	case m.Parent != "" && uuid.Validate(m.Parent) != nil:
		return badFilter("parent must be a job's ID")
	case m.Blocks != "" && m.Blocks != "order":
		return badFilter("blocks must be order")
	}
	return nil
}

func badFilter(format string, args ...any) error {
	return fmt.Errorf("%w filter: %s", ErrInvalid, fmt.Sprintf(format, args...))
}

// encode returns a match that has been checked as the JSON of a lastcall_match.
func (m Match) encode(moment time.Time) string {
	fields := map[string]string{"moment": moment.Format(time.RFC3339Nano)}
	set := func(name, given, value string) {
		if given != "" {
			fields[name] = cmp.Or(value, given)
		}
	}
	kind, _ := strconv.ParseUint(m.Kind, 16, 64)
	parent, _ := uuid.Parse(m.Parent)
	set("state", string(m.State), "")
	set("tenant", m.Tenant, "")
	set("key", m.Key, "")
	set("error", m.Error, "")
	set("blocks", m.Blocks, "")
	set("error_kind", m.Kind, strconv.FormatInt(int64(kind), 10)) //nolint:gosec // the bits of a hash
	set("parent", m.Parent, parent.String())
	text, _ := json.Marshal(fields) // strings never fail
	return string(text)
}

func kindText(hash int64) string { return fmt.Sprintf("%016x", uint64(hash)) } //nolint:gosec // the bits of a hash
