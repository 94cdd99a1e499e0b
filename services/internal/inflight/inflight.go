// Package inflight keeps the list of the requests or tasks in hand, so that a
// drain can wait for them, name them, and cut them short.
package inflight

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

// Grace is how long work that was cut short has to return. The pool is still
// open then, and the supervisor waits twice as long.
const Grace = 500 * time.Millisecond

// A Set is the work of one service. Its zero value is empty.
type Set struct {
	mu       sync.Mutex
	items    []*Item
	draining bool
	cause    error // set once time is up
	finished int
	cut      int
	empty    chan struct{}
}

// An Item is one request or task.
type Item struct {
	set    *Set
	at     int // in set.items
	name   [2]string
	cancel context.CancelCauseFunc
}

// Begin adds an item. cancel, which items may share, is how it is cut short.
func (s *Set) Begin(name string, cancel context.CancelCauseFunc) *Item {
	item := &Item{set: s, name: [2]string{"", name}, cancel: cancel}
	s.mu.Lock()
	defer s.mu.Unlock()
	item.at, s.items = len(s.items), append(s.items, item)
	if s.cause != nil {
		s.cut++
		cancel(s.cause)
	}
	return item
}

// Rename replaces a name that was not yet known at Begin.
func (i *Item) Rename(verb, name string) {
	i.set.mu.Lock()
	defer i.set.mu.Unlock()
	i.name = [2]string{verb, name}
}

// End removes the item. In a drain it counts as finished, or else as cut.
func (i *Item) End(finished bool) {
	s := i.set
	s.mu.Lock()
	defer s.mu.Unlock()
	last := len(s.items) - 1
	s.items[last].at, s.items[i.at] = i.at, s.items[last]
	s.items[last], s.items = nil, s.items[:last]
	if s.cause != nil {
		s.cut--
	}
	if s.draining && finished {
		s.finished++
	} else if s.draining {
		s.cut++
	}
	if len(s.items) == 0 && s.empty != nil {
		close(s.empty)
		s.empty = nil
	}
}

// Drain starts the count of what is finished and cut.
func (s *Set) Drain() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.draining = true
}

// Wait reports whether the set was empty before ctx ended.
func (s *Set) Wait(ctx context.Context) bool {
	s.mu.Lock()
	if len(s.items) == 0 {
		s.mu.Unlock()
		return true
	}
	empty := make(chan struct{})
	s.empty = empty
	s.mu.Unlock()
	select {
	case <-empty:
		return true
	case <-ctx.Done():
		return false
	}
}

// Cut ends the context of every item.
func (s *Set) Cut(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cause = cause
	s.cut += len(s.items)
	for _, item := range s.items {
		item.cancel(cause)
	}
}

// Progress is how far a drain has come.
type Progress struct {
	Waiting       string // what is in hand, such as "GET /export x2, POST /signup"
	Finished, Cut int
}

// Progress may be called at any time.
func (s *Set) Progress() Progress {
	s.mu.Lock()
	defer s.mu.Unlock()
	counts := map[string]int{}
	for _, item := range s.items {
		counts[strings.TrimSpace(item.name[0]+" "+item.name[1])]++
	}
	names := slices.Sorted(maps.Keys(counts))
	for i, name := range names {
		if counts[name] > 1 {
			names[i] = fmt.Sprintf("%s x%d", name, counts[name])
		}
	}
	return Progress{Waiting: strings.Join(names, ", "), Finished: s.finished, Cut: s.cut}
}
