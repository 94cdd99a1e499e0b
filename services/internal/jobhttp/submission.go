package jobhttp

import (
	"encoding/json"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/lastcall/lastcall/services/api"
	"github.com/lastcall/lastcall/services/jobs"
)

// A submission is the body of POST /jobs. It embeds no struct, as the name of that
// would show in the error about a field.
type submission struct {
	Type        string          `json:"type"`
	Payload     json.RawMessage `json:"payload"`
	Queue       string          `json:"queue"`
	RunAt       string          `json:"run_at"`
	MaxAttempts *int            `json:"max_attempts"`
	Timeout     *api.Duration   `json:"timeout"`
	Key         string          `json:"idempotency_key"`

	Limit *struct {
		Key string `json:"key"`
		Max int    `json:"max"`
	} `json:"limit"`
	Rate *struct {
		Key string       `json:"key"`
		Max int          `json:"max"`
		Per api.Duration `json:"per"`
	} `json:"rate"`
	InOrder *string `json:"in_order"`
	Tenant  *string `json:"tenant"`
	Unique  *string `json:"unique"`
}

// terms returns the options that say when the job may start.
func (s submission) terms() (opts []jobs.Option) {
	if s.Limit != nil {
		opts = append(opts, jobs.Limit(s.Limit.Key, s.Limit.Max))
	}
	if s.Rate != nil {
		opts = append(opts, jobs.Rate(s.Rate.Key, s.Rate.Max, time.Duration(s.Rate.Per)))
	}
	if s.InOrder != nil {
		opts = append(opts, jobs.InOrder(*s.InOrder))
	}
	if s.Tenant != nil {
		opts = append(opts, jobs.Tenant(*s.Tenant))
	}
	if s.Unique != nil {
		opts = append(opts, jobs.Unique(*s.Unique))
	}
	return opts
}

// hasLostText reports whether JSON has replaced part of a key, such as a lone
// surrogate, so that two different keys could become one.
func (s submission) hasLostText() bool {
	keys := []*string{s.InOrder, s.Tenant, s.Unique}
	if s.Limit != nil {
		keys = append(keys, &s.Limit.Key)
	}
	if s.Rate != nil {
		keys = append(keys, &s.Rate.Key)
	}
	for _, key := range keys {
		if key != nil && strings.ContainsRune(*key, utf8.RuneError) {
			return true
		}
	}
	return false
}
