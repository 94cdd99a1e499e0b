// Package singleton runs a service in one replica at a time, under a lease in
// Postgres.
//
//	standby ── takes the lease ──→ active ── the service returns ──→ releases it
//	   ↑                                                                 │
//	   └──────────────── if it was stopped for the lease's sake ─────────┘
//
// The lease is renewed for as long as the service has not returned, whatever the
// tree has made of it. If renewals fail, these times count from the sending of
// the last that Postgres confirmed:
//
//	15 s  the service's context ends
//	18 s  its Work context ends
//	19 s  it is abandoned, which fails the tree
//	24 s  the process exits, drained or not
//	25 s  the lease expires, at the earliest
package singleton

import (
	"context"
	"log/slog"
	"strings"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/lastcall/lastcall/infra/logging"
	"github.com/lastcall/lastcall/supervisor"
)

// The times in the package's doc.
const (
	stopAfter    = 15 * time.Second
	endWorkAfter = 18 * time.Second
	exitAfter    = 24 * time.Second
	leaseFor     = 25 * time.Second
)

const (
	renewEvery = 2 * time.Second
	askEvery   = 400 * time.Millisecond // of a standby, and after a renewal that failed

	// lastCallWithin is how long a drain waits for each of two calls: a take that is
	// under way, and the release once time is up. Together they are under AbandonAfter.
	lastCallWithin = 400 * time.Millisecond
)

// A Singleton runs its child's service whenever it has the lease of that name.
// The child's Restart and MayFinish are left to the tree.
type Singleton struct {
	Child supervisor.Child
	DB    *sqlx.DB
	Log   *slog.Logger

	terms int64 // so far, over all restarts
}

// Run is ready at once. It returns what the service does, unless that was stopped
// for the lease's sake.
func (s *Singleton) Run(ctx context.Context, instance string, ready func()) error {
	if err := s.validate(); err != nil {
		return err
	}
	ready()
	log := s.Log.With("service", s.Child.Name)
	outage := &logging.Outage{Log: log, What: "the singleton's calls to Postgres"}
	for {
		s.terms++
		t := &term{
			lease: lease{db: s.DB, name: strings.ToLower(s.Child.Name), holder: instance, term: s.terms},
			child: s.Child, log: log, outage: outage,
		}
		if !t.standBy(ctx) {
			return nil
		}
		if again, err := t.serve(ctx); !again {
			return err
		}
	}
}

// validate finds now what the tree would refuse of the child, rather than on the
// day that it becomes active. A supervisor that has been stopped starts nothing.
func (s *Singleton) validate() error {
	stopped, stop := context.WithCancel(context.Background())
	stop()
	return supervisor.Group(s.Child).Run(stopped, func() {})
}
