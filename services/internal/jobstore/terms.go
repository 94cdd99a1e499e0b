package jobstore

import (
	"cmp"
	"crypto/sha256"
	"database/sql"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/lib/pq"
)

const (
	maxKeys = 8
	maxSpan = 366 * 24 * time.Hour
)

// Keys are the names of a job's keys, as in lastcall_keys.
type Keys []string

// Scan implements [sql.Scanner].
func (k *Keys) Scan(src any) error { return (*pq.StringArray)(k).Scan(src) }

// A KeyKind says how long a job uses its place in a key.
type KeyKind string

// The kinds of key.
const (
	LimitKey KeyKind = "limit"
	RateKey  KeyKind = "rate"
	OrderKey KeyKind = "order"
)

// A Key is something that only so many jobs may use at once.
type Key struct {
	Kind    KeyKind
	Name    string
	Maximum int
	Span    time.Duration // of a rate
}

func (k Key) String() string {
	if k.Kind == RateKey {
		return "rate:" + strconv.FormatFloat(k.Span.Seconds(), 'f', -1, 64) + "s:" + k.Name
	}
	return string(k.Kind) + ":" + k.Name
}

func (k Key) mistake() string {
	switch {
	case k.Name == "":
		return fmt.Sprintf("the key of its %s is empty", k.Kind)
	case !Storable(k.Name):
		return fmt.Sprintf("the key of its %s %s", k.Kind, Unstorable)
	case len(k.Name) > maxName:
		return fmt.Sprintf("the key of its %s may have %d bytes", k.Kind, maxName)
	case k.Maximum < 1 || k.Maximum > math.MaxInt32:
		return fmt.Sprintf("the maximum of its %s must be at least 1, and fit 32 bits", k.Kind)
	case k.Kind == RateKey && (k.Span < time.Millisecond || k.Span > maxSpan):
		return "the span of its rate must be from 1ms to a year"
	}
	return ""
}

// AddKey adds a key, in place of an earlier one of that name. A job is in one order only.
func (s *Submission) AddKey(key Key) {
	s.keys = slices.DeleteFunc(s.keys, func(earlier Key) bool {
		return earlier.String() == key.String() || earlier.Kind == OrderKey && key.Kind == OrderKey
	})
	s.keys = append(s.keys, key)
}

// SetUnique notes a unique key, which must not be empty.
func (s *Submission) SetUnique(key string) {
	s.Unique = key
	s.isUnique = true
}

func (s *Submission) mistakeInTerms() string {
	switch {
	case !Storable(s.Tenant) || !Storable(s.Unique):
		return "its tenant or unique key " + Unstorable
	case max(len(s.Tenant), len(s.Unique)) > maxName:
		return fmt.Sprintf("its tenant and unique key may have %d bytes each", maxName)
	case s.isUnique && s.Unique == "":
		return "its unique key is empty"
	case s.isUnique && s.IdempotencyKey != "":
		return "a unique key replaces a job and an idempotency key keeps it, so it cannot have both"
	case len(s.keys) > maxKeys:
		return fmt.Sprintf("it may have %d limits, rates and orders in all", maxKeys)
	}
	for _, key := range s.keys {
		if mistake := key.mistake(); mistake != "" {
			return mistake
		}
	}
	return ""
}

// settleTerms puts the job in its line, if it has a tenant or a key.
func (s *Submission) settleTerms() {
	if s.Tenant == "" && len(s.keys) == 0 {
		return
	}
	slices.SortFunc(s.keys, func(a, b Key) int {
		return cmp.Or(a.Maximum-b.Maximum, strings.Compare(a.String(), b.String()))
	})
	var maximums []string
	for _, key := range s.keys {
		s.Keys = append(s.Keys, key.String())
		maximums = append(maximums, strconv.Itoa(key.Maximum))
	}

	// A line's ID is stored, so its form must not change.
	identity := slices.Concat([]string{s.Queue, s.Type, s.Tenant}, s.Keys, maximums)
	order := slices.IndexFunc(s.keys, func(key Key) bool { return key.Kind == OrderKey })
	if order >= 0 {
		identity = []string{s.Keys[order]}
	}
	digest := sha256.Sum256([]byte(strings.Join(identity, "\x00")))
	line := uuid.UUID(digest[:16])

	var keys []string
	for _, key := range s.Keys {
		keys = append(keys, quoted(key))
	}
	tenant := ""
	if s.Tenant != "" {
		tenant = quoted(s.Tenant)
	}
	fields := []string{line.String(), strconv.FormatBool(order >= 0), tenant, arrayField(keys), arrayField(maximums)}
	s.terms = sql.NullString{String: "(" + strings.Join(fields, ",") + ")", Valid: true}
}

var quoter = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// quoted is text as it stands within an array or a row.
func quoted(text string) string { return `"` + quoter.Replace(text) + `"` }

func arrayField(elements []string) string {
	if len(elements) == 0 {
		return ""
	}
	return quoted("{" + strings.Join(elements, ",") + "}")
}
