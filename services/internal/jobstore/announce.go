package jobstore

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/lib/pq"
)

// AnnounceEvery is the least time between a process's announcements of one lane.
// Postgres commits the transactions that notify one at a time, so not each job
// can have one. A worker that hears one goes on looking for a while.
const AnnounceEvery = 4 * time.Millisecond

// A Lane is the unfinished jobs of one queue and type, in order of their times.
type Lane struct {
	Queue string `json:"queue" db:"queue"`
	Type  string `json:"type" db:"type"`
	Keyed bool   `json:"keyed" db:"keyed"` // its jobs are in lines, and start as their keys allow
}

// An Announcement says that a lane has a new job.
type Announcement struct {
	Lane
	RunAt time.Time `json:"run_at"`
}

type announcer struct {
	mu        sync.Mutex
	since     time.Time
	announced map[Lane]bool // since then
}

// isDue reports whether a submission should be announced, and counts it as that.
func (a *announcer) isDue(sub *Submission) bool {
	now := time.Now()
	if sub.RunAt.After(now) {
		return false
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if now.Sub(a.since) >= AnnounceEvery {
		a.since = now
		a.announced = map[Lane]bool{}
	}
	lane := sub.lane()
	if a.announced[lane] {
		return false
	}
	a.announced[lane] = true
	return true
}

func (s *Submission) lane() Lane { return Lane{s.Queue, s.Type, s.terms.Valid} }

// firstOfEachLane returns the position of each lane's earliest job, if that is due.
func firstOfEachLane(entries []entry) pq.Int64Array {
	now := time.Now()
	dueAt := func(i int64) time.Time { return cmp.Or(entries[i].RunAt, now) }
	first := map[Lane]int64{}
	for i := range int64(len(entries)) {
		lane := entries[i].lane()
		earliest, found := first[lane]
		if !dueAt(i).After(now) && (!found || dueAt(i).Before(dueAt(earliest))) {
			first[lane] = i
		}
	}
	return slices.Collect(maps.Values(first))
}

// Listen calls hear for each announcement until ctx ends. A zero one means that
// some may have been missed. None passes through PgBouncer.
func (s *Store) Listen(ctx context.Context, hear func(Announcement)) {
	s.pool.Listen(ctx, "lastcall_jobs", func(payload string) {
		var a Announcement
		if json.Unmarshal([]byte(payload), &a) != nil {
			a = Announcement{}
		}
		hear(a)
	})
}
