// Package slots shares a worker's concurrency between its sources of work.
//
// A source reserves free slots, asks its server for that much work, and keeps a
// slot for each piece that it gets. While several sources have work, each free
// slot goes to the one that holds the fewest for its weight. So long work from
// one cannot crowd out short work from another.
//
// A piece from a queue with a limit also needs one of that queue's places, which
// are shared in the same way.
package slots

import (
	"sync"
	"time"
)

// minPatience is how long a reservation holds at least. After that its source's
// server is taken to be away, and the slots are free for the others.
const minPatience = 250 * time.Millisecond

// A Pool is the slots of one worker.
type Pool struct {
	size   int
	limits map[string]*supply // the places of each queue that has a limit

	mu        sync.Mutex // it guards every supply and stake
	slots     supply
	isolating bool
}

// NewPool returns a pool with so many free slots. limits has the most that a queue may take.
func NewPool(size int, limits map[string]int) *Pool {
	p := &Pool{size: size, slots: supply{free: size}, limits: map[string]*supply{}}
	for queue, limit := range limits {
		if limit < size {
			p.limits[queue] = &supply{free: limit}
		}
	}
	return p
}

// A Source is one taker of slots. One goroutine calls Reserve and Keep, in turn.
type Source struct {
	// Wake has a value when it is worth calling Reserve again.
	Wake chan struct{}

	pool   *Pool
	slots  *stake
	places map[string]*stake // by queue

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
	s.slots = p.slots.newStake(s.Wake)
	s.places = map[string]*stake{}
	for queue, places := range p.limits {
		s.places[queue] = places.newStake(s.Wake)
	}
	return s
}

// Sibling adds another source to this one's pool.
func (s *Source) Sibling() *Source { return s.pool.NewSource() }

// Reserve returns how many pieces of work to ask for, up to most. weight is the
// sum of the weights of the source's queues that may have some.
func (s *Source) Reserve(weight, most int) int {
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	s.slots.want(weight, most)
	s.slots.reserved = s.slots.granted
	s.slots.granted = 0
	s.since = time.Now()
	if s.since.After(s.patientUntil) {
		s.patience = minPatience
	}
	s.lapse.Reset(s.patience)
	return s.slots.reserved
}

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
	available := s.slots.reserved + p.slots.free
	kept := min(pieces, available)
	unused := s.slots.reserved > kept
	p.slots.free = available - kept
	s.slots.reserved = 0
	s.slots.held += kept
	if unused {
		p.slots.wakeAll()
	}
	return kept
}

// Withdraw says that the source wants nothing for now.
func (s *Source) Withdraw() {
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	s.slots.withdraw()
	for _, places := range s.places {
		places.withdraw()
	}
}

// Room returns the most pieces to ask of a queue, and sets its places aside. Call it for
// each queue before Reserve. If one with work has no room, Wake tells when that changes.
func (s *Source) Room(queue string, hasWork bool) int {
	places := s.places[queue]
	switch {
	case places == nil && hasWork:
		return s.pool.size
	case places == nil:
		return 0
	}
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	if hasWork {
		places.want(1, s.pool.size)
	} else {
		places.withdraw()
	}
	return places.granted
}

// Admit gives a piece that has a slot its place in its queue. If the reservation had
// lapsed there may be none: it then frees the slot, and reports false.
func (s *Source) Admit(queue string) bool {
	places := s.places[queue]
	if places == nil {
		return true
	}
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	switch {
	case places.granted > 0:
		places.granted--
	case places.supply.free > 0:
		places.supply.free--
	default:
		s.slots.release()
		return false
	}
	places.held++
	return true
}

// Release frees the slot and the place of a piece that was admitted.
func (s *Source) Release(queue string) {
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	s.slots.release()
	if places := s.places[queue]; places != nil {
		places.release()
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
