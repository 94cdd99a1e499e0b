package jobstore

import (
	"encoding/json"
	"time"
)

// Overrides are a list of options as data, for a schedule to keep. They say nothing of what
// the options left alone, so a later build's defaults for the type apply. Their JSON is
// stored, so its form must not change.
type Overrides struct {
	Queue       string        `json:"queue,omitempty"`
	MaxAttempts int           `json:"max_attempts,omitempty"`
	Timeout     time.Duration `json:"timeout_ns,omitempty"`
	Tenant      *string       `json:"tenant,omitempty"`
	Unique      string        `json:"unique,omitempty"`
	Keys        []storedKey   `json:"keys,omitempty"`
}

type storedKey struct {
	Kind    KeyKind       `json:"kind"`
	Name    string        `json:"name"`
	Maximum int           `json:"max"`
	Span    time.Duration `json:"span_ns,omitempty"`
}

// EncodeOverrides returns the JSON of what opts set, which [Prepare] has accepted.
func EncodeOverrides[Option ~func(*Submission)](opts []Option) json.RawMessage {
	const unset = "\x00" // an empty tenant overrides a default
	s := apply(&Submission{Job: Job{Tenant: unset}}, opts)
	o := Overrides{Queue: s.Queue, MaxAttempts: s.MaxAttempts, Timeout: s.Timeout, Unique: s.Unique}
	if s.Tenant != unset {
		o.Tenant = &s.Tenant
	}
	for _, key := range s.keys {
		o.Keys = append(o.Keys, storedKey(key))
	}
	data, _ := json.Marshal(o) // strings and numbers always encode
	return data
}

// Apply is the options as one.
func (o Overrides) Apply(s *Submission) {
	if o.Queue != "" {
		s.Queue = o.Queue
	}
	if o.MaxAttempts != 0 {
		s.SetMaxAttempts(o.MaxAttempts)
	}
	if o.Timeout != 0 {
		s.Timeout = o.Timeout
	}
	if o.Tenant != nil {
		s.Tenant = *o.Tenant
	}
	if o.Unique != "" {
		s.SetUnique(o.Unique)
	}
	for _, key := range o.Keys {
		s.AddKey(Key(key))
	}
}
