package jobstore

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/lib/pq"

	"github.com/lastcall/lastcall/infra/postgres"
	"github.com/lastcall/lastcall/infra/wait"
)

// Waiters poll, all in one query. A notification would not pass through PgBouncer, and
// would cost the jobs that nobody waits for. A job is looked at again after a share of the
// time that it has been waited for, so a quick one is seen soon and a slow one costs little.
const (
	shortestLook = 5 * time.Millisecond
	longestLook  = 250 * time.Millisecond
	lookShare    = 4
)

var endedSQL = statement("ended")

// ErrStopped is the error of a wait that was told to stop.
var ErrStopped = errors.New("the wait was stopped")

// Wait returns the job once it has ended. If ctx ends or stop closes first, its error comes
// with the job as it last saw it, if it did. It waits through an outage.
func (s *Store) Wait(ctx context.Context, id string, stop <-chan struct{}) (Job, error) {
	parsed, err := uuid.Parse(id)
	if err != nil {
		return Job{}, ErrNotFound
	}
	var last Job
	for {
		job, err := s.Get(ctx, id)
		switch {
		case err == nil && job.FinishedAt != nil:
			return job, nil
		case err == nil:
			last = job
		case ctx.Err() != nil:
			return last, ctx.Err()
		case !postgres.IsOutage(err):
			return Job{}, err
		}
		if err := s.awaitEnd(ctx, parsed.String(), stop); err != nil {
			return last, err
		}
	}
}

// waiters are the calls of Wait in this process.
type waiters struct {
	mu      sync.Mutex
	all     map[*waiter]struct{} // nil while no goroutine polls
	changed chan struct{}
}

type waiter struct {
	id     string
	since  time.Time
	lookAt time.Time
	done   chan error // has room for the one answer
}

func (w *waiter) rest(now time.Time) time.Duration {
	return min(max(now.Sub(w.since)/lookShare, shortestLook), longestLook)
}

// awaitEnd returns nil once the job has been seen to have ended, or to be gone.
func (s *Store) awaitEnd(ctx context.Context, id string, stop <-chan struct{}) error {
	now := time.Now()
	w := &waiter{id: id, since: now, lookAt: now.Add(shortestLook), done: make(chan error, 1)}
	if first := s.waiters.add(w); first {
		go s.pollForWaiters() //nolint:gosec // it serves all waiters, and outlives this one
	}
	select {
	case err := <-w.done:
		return err
	case <-stop:
		s.waiters.answer(w, ErrStopped)
	case <-ctx.Done():
		s.waiters.answer(w, ctx.Err())
	}
	return <-w.done
}

// pollForWaiters returns when there are none.
func (s *Store) pollForWaiters() {
	for {
		time.Sleep(shortestLook)
		due, next, waiting := s.waiters.takeDue()
		if !waiting {
			return
		}
		if len(due) > 0 {
			s.look(due)
		}
		wait.ForOr(context.Background(), time.Until(next)-shortestLook, s.waiters.changed)
	}
}

func (s *Store) look(due map[string][]*waiter) {
	ids := make(pq.StringArray, 0, len(due))
	for id := range due {
		ids = append(ids, id)
	}
	ctx, cancel := context.WithTimeout(context.Background(), queryTimeout)
	defer cancel()
	var answered []string
	err := s.pool.Own.SelectContext(ctx, &answered, endedSQL, ids)
	if postgres.IsOutage(err) {
		time.Sleep(longestLook)
		return
	}
	if err != nil {
		answered = ids
	}
	for _, id := range answered {
		for _, w := range due[id] {
			s.waiters.answer(w, err)
		}
	}
}

// add reports whether the caller must start to poll.
func (ws *waiters) add(w *waiter) (first bool) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	first = ws.all == nil
	if first {
		ws.all = map[*waiter]struct{}{}
		ws.changed = make(chan struct{}, 1)
	}
	ws.all[w] = struct{}{}
	wait.Wake(ws.changed)
	return first
}

// answer removes a waiter, unless it has had its answer.
func (ws *waiters) answer(w *waiter, err error) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if _, waiting := ws.all[w]; !waiting {
		return
	}
	delete(ws.all, w)
	w.done <- err
	if len(ws.all) == 0 {
		wait.Wake(ws.changed)
	}
}

// takeDue returns, by job, the waiters whose look is due, and when the next is. Those that
// are half way there come along, so that they fall into step and share their queries.
func (ws *waiters) takeDue() (due map[string][]*waiter, next time.Time, waiting bool) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if len(ws.all) == 0 {
		ws.all = nil
		return nil, time.Time{}, false
	}
	now := time.Now()
	due = map[string][]*waiter{}
	next = now.Add(longestLook)
	for w := range ws.all {
		if rest := w.rest(now); w.lookAt.Sub(now) <= rest/2 {
			due[w.id] = append(due[w.id], w)
			w.lookAt = now.Add(rest)
		}
		if w.lookAt.Before(next) {
			next = w.lookAt
		}
	}
	return due, next, true
}
