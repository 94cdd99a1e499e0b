package console

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/lastcall/lastcall/infra/queue"
	"github.com/lastcall/lastcall/infra/wait"
	"github.com/lastcall/lastcall/services/internal/jobstore"
	"github.com/lastcall/lastcall/supervisor/defend"
)

// An answer is kept for some times as long as it took, within these bounds. So however many
// pages are open, a server spends about a tenth of its time on one query at most.
const (
	keepFactor   = 9
	shortestKeep = time.Second
	longestKeep  = 5 * time.Second
)

// A server is one of the two, by the name that a page shows.
type server string

const (
	postgres server = "Postgres"
	redis    server = "Redis"
)

var errNoAnswer = errors.New("no answer in time")

// A reading is a server's answer. Pages share its value, so none may change that.
type reading[T any] struct {
	Value  T
	Err    error // if set, the value is unknown
	Server server
}

// IsMistake reports whether the fault is with what was asked, and not with the server.
func (r reading[T]) IsMistake() bool { return isInvalid(r.Err) }

// status is that of a page whose subject this is. An outage is news that the page tells like any other.
func (r reading[T]) status() int {
	switch {
	case isInvalid(r.Err):
		return http.StatusBadRequest
	case isMissing(r.Err):
		return http.StatusNotFound
	}
	return http.StatusOK
}

func isInvalid(err error) bool {
	return errors.Is(err, jobstore.ErrInvalid) || errors.Is(err, queue.ErrBadMatch)
}

func isMissing(err error) bool {
	return errors.Is(err, jobstore.ErrNotFound) || errors.Is(err, queue.ErrNoTask)
}

// A look is one request for a page.
type look struct {
	*http.Request
	query    url.Values
	readings *readings

	mu     sync.Mutex
	oldest time.Time // when its oldest reading began
}

// read returns what ask returns, or what it has just returned under the same key for any page.
func read[T any](l *look, from server, key string, ask func(context.Context) (T, error)) reading[T] {
	shared := l.readings.join(key, func(ctx context.Context) (any, error) { return ask(ctx) })
	if !shared.await(l.Context()) {
		return reading[T]{Err: errNoAnswer, Server: from}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if shared.began.Before(l.oldest) {
		l.oldest = shared.began
	}
	value, _ := shared.value.(T) // none after a panic
	return reading[T]{value, shared.err, from}
}

// inTurn has ask wait for a permit.
func inTurn[T any](permits *semaphore.Weighted, ask func(context.Context) (T, error)) func(context.Context) (T, error) {
	return func(ctx context.Context) (T, error) {
		if err := permits.Acquire(ctx, 1); err != nil {
			var none T
			return none, err
		}
		defer permits.Release(1)
		return ask(ctx)
	}
}

// together lets no reading wait for another, whose server may hang.
func together(reads ...func()) {
	var all sync.WaitGroup
	for _, read := range reads {
		all.Go(read)
	}
	all.Wait()
}

// readings are those that are under way or still kept.
type readings struct {
	ctx     context.Context // a reading outlasts the request that began it
	timeout time.Duration

	mu    sync.Mutex
	byKey map[string]*sharedReading
}

type sharedReading struct {
	began  time.Time
	giveUp time.Time // go-redis can outlast its context
	done   chan struct{}
	value  any
	err    error
}

func (r *readings) join(key string, ask func(context.Context) (any, error)) *sharedReading {
	r.mu.Lock()
	defer r.mu.Unlock()
	shared := r.byKey[key]
	if shared == nil {
		now := time.Now()
		shared = &sharedReading{began: now, giveUp: now.Add(r.timeout + r.timeout/10), done: make(chan struct{})}
		r.byKey[key] = shared
		go r.take(key, shared, ask)
	}
	return shared
}

func (r *readings) take(key string, shared *sharedReading, ask func(context.Context) (any, error)) {
	defer func() {
		if v := recover(); v != nil { // a page must not take the process down
			shared.err = errors.New("panic: " + defend.Text(v))
		}
		keep := shortestKeep
		if shared.err == nil {
			keep = min(max(keepFactor*time.Since(shared.began), shortestKeep), longestKeep)
		}
		time.AfterFunc(keep, func() { r.drop(key, shared) })
		close(shared.done)
	}()
	ctx, cancel := context.WithTimeout(r.ctx, r.timeout)
	defer cancel()
	shared.value, shared.err = ask(ctx)
}

func (r *readings) drop(key string, shared *sharedReading) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byKey[key] == shared {
		delete(r.byKey, key)
	}
}

// forget has the next look read afresh, so that it sees what an action has done.
func (r *readings) forget() {
	r.mu.Lock()
	defer r.mu.Unlock()
	clear(r.byKey)
}

// await reports whether the answer is there.
func (s *sharedReading) await(ctx context.Context) bool {
	select {
	case <-s.done:
	case <-time.After(time.Until(s.giveUp)):
	case <-ctx.Done():
	}
	return wait.IsClosed(s.done)
}
