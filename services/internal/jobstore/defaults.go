package jobstore

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/lastcall/lastcall/services/internal/executor"
)

// standard is the defaults of a type that has none of its own.
var standard = Submission{Job: Job{Queue: "default", Status: Pending, MaxAttempts: 25}, Timeout: 30 * time.Minute}

// apply returns a copy of defaults, changed by opts.
func apply[Option ~func(*Submission)](defaults *Submission, opts []Option) *Submission {
	s := *defaults
	s.keys = slices.Clone(s.keys)
	for _, opt := range opts {
		if opt != nil {
			opt(&s)
		}
	}
	s.Queue = cmp.Or(s.Queue, defaults.Queue)
	return &s
}

// Define registers a handler, and the defaults of its type's jobs.
func Define[Option ~func(*Submission)](store *Store, handler executor.Handler, opts []Option) {
	defaults := apply(&standard, opts)
	defaults.Type = handler.Name
	handler.Backoff = defaults.Backoff
	defaults.Backoff = nil
	if mistake := cmp.Or(defaults.mistakeAsDefaults(), defaults.mistake(), defaults.mistakeInTerms()); mistake != "" {
		store.handlers.Refuse(fmt.Errorf("job type %q: %s", handler.Name, mistake))
	}
	store.defaults[handler.Name] = defaults
	store.handlers.Add(handler)
}

func (s *Submission) mistakeAsDefaults() string {
	if s.IdempotencyKey != "" || !s.RunAt.IsZero() {
		return "its defaults cannot have IdempotencyKey or RunAt, as all of its jobs would share them"
	}
	return ""
}

func (s *Store) defaultsOf(jobType string) *Submission {
	if defaults, ok := s.defaults[jobType]; ok {
		return defaults
	}
	return &standard
}

// DefaultQueues lists the queues that types name in their defaults.
func (s *Store) DefaultQueues() (names []string) {
	for _, defaults := range s.defaults {
		if defaults.Queue != standard.Queue {
			names = append(names, defaults.Queue)
		}
	}
	return names
}
