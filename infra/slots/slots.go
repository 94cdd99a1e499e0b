// Package slots shares a worker's concurrency between its sources of work.
//
// A source reserves free slots, asks its server for that much work, and keeps a
// slot for each piece that it gets. While several sources have work, each free
// slot goes to the one that holds the fewest for its weight. So long work from
// one cannot crowd out short work from another.
package slots

import (
	"math/rand/v2"
	"sync"
	"time"

	"github.com/lastcall/lastcall/infra/wait"
)

// minPatience is how long a reservation holds at least. After that its source's
// server is taken to be away, and the slots are free for the others.
const minPatience = 250 * time.Millisecond

// A Pool is the slots of one worker.
type Pool struct {
	mu        sync.Mutex
	free      int
	sources   []*Source
	isolating bool
}

// NewPool returns a pool with so many free slots.
func NewPool(size int) *Pool { return &Pool{free: size} }

// A Source is one taker of slots. One goroutine calls Reserve and Keep, in turn.
type Source struct {
	// Wake has a value when it is worth calling Reserve again.
	Wake chan struct{}

	pool     *Pool
	weight   int // of its queues that have work
	granted  int // set aside for its next Reserve
	reserved int
	held     int

	since        time.Time // of the reservation
	patience     time.Duration
	patientUntil time.Time // when it is back at its least
	lapse        *time.Timer
}

// NewSource adds a source that wants nothing yet.
func (p *Pool) NewSource() *Source {
	s := &Source{Wake: make(chan struct{}, 1), pool: p, patience: minPatience}
	s.lapse = time.AfterFunc(time.Hour, s.Withdraw)
	s.lapse.Stop()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sources = append(p.sources, s)
	return s
}

// Sibling adds another source to this one's pool.
func (s *Source) Sibling() *Source { return s.pool.NewSource() }

// Reserve returns how many pieces of work to ask for, up to most. weight is the
// sum of the weights of the source's queues that may have some.
func (s *Source) Reserve(weight, most int) int {
	if weight == 0 {
		s.Withdraw()
		return 0
	}
	p := s.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	s.weight = weight
	for p.free > 0 && s.granted < most {
		next := p.neediest()
		next.granted++
		p.free--
		if next != s {
			wait.Wake(next.Wake)
		}
	}
	s.reserved = min(s.granted, most)
	s.granted -= s.reserved
	s.since = time.Now()
	if s.since.After(s.patientUntil) {
		s.patience = minPatience
	}
	s.lapse.Reset(s.patience)
	return s.reserved
}

// neediest returns the source with work that has the fewest slots for its weight.
// A tie is drawn by weight, which is all the sharing that one slot allows.
func (p *Pool) neediest() *Source {
	var best *Source
	for _, s := range p.sources {
		if s.weight == 0 {
			continue
		}
		if best == nil {
			best = s
			continue
		}
		lead := s.inUse()*best.weight - best.inUse()*s.weight
		if lead < 0 || lead == 0 && rand.N(s.weight+best.weight) < s.weight {
			best = s
		}
	}
	return best
}

func (s *Source) inUse() int { return s.held + s.reserved + s.granted }

// Keep ends a reservation that brought so many pieces of work, and returns how
// many have a slot. That is all of them, unless the reservation had lapsed.
func (s *Source) Keep(pieces int) int {
	p := s.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	s.lapse.Stop()
	if pieces > 0 { // a slow link must not make every reservation lapse
		s.patience = max(minPatience, 2*time.Since(s.since))
		s.patientUntil = time.Now().Add(2 * time.Second)
	}
	available := s.reserved + p.free
	kept := min(pieces, available)
	unused := s.reserved > kept
	p.free = available - kept
	s.reserved = 0
	s.held += kept
	if unused {
		p.wakeAll()
	}
	return kept
}

// Withdraw says that the source wants nothing for now.
func (s *Source) Withdraw() {
	p := s.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	s.weight = 0
	if unused := s.granted + s.reserved; unused > 0 {
		p.free += unused
		s.granted = 0
		s.reserved = 0
		p.wakeAll()
	}
}

// Release frees the slot of one piece of work.
func (s *Source) Release() {
	p := s.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	s.held--
	p.free++
	p.wakeAll()
}

func (p *Pool) wakeAll() {
	for _, s := range p.sources {
		if s.weight > 0 {
			wait.Wake(s.Wake)
		}
	}
}

// A suspect is work under which workers have died. A worker runs one at a time,
// so that one which kills its process takes no other suspect with it.

// MayIsolate reports whether no suspect is running.
func (s *Source) MayIsolate() bool {
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	return !s.pool.isolating
}

// Isolate reports whether a suspect may start. If so, call EndIsolation after it.
func (s *Source) Isolate() bool {
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	if s.pool.isolating {
		return false
	}
	s.pool.isolating = true
	return true
}

// EndIsolation lets the next suspect start.
func (s *Source) EndIsolation() {
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	s.pool.isolating = false
}
