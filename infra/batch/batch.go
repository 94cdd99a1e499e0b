// Package batch merges concurrent calls into one round trip. A lone call
// leaves at once: batches form only while an earlier one is under way.
package batch

import (
	"context"
	"runtime"
	"sync"
	"time"
)

const (
	maxItems = 1000
	maxBytes = 1 << 20

	// A server that has ever answered this fast gets one flush at a time: larger
	// batches save it more than overlapping round trips would save the callers.
	near = 400 * time.Microsecond
)

// A Batcher collects items for Flush.
type Batcher[T any] struct {
	// Flush handles one batch within a time limit of its own, and leaves each
	// item's result in the item. Its error means that the server is away: the
	// batches that were waiting get it too, so that callers do not pile up.
	Flush func([]T) error
	Size  func(T) int // an item's bytes
	Lanes int         // how many flushes may run at once

	mu      sync.Mutex
	waiting []*batch[T]
	running int
	near    bool
	crowded bool // the last batch had company
}

type batch[T any] struct {
	items []T
	bytes int
	after []<-chan struct{} // earlier batches that must be flushed first
	err   error
	done  chan struct{}
}

// A Ticket is an item's place in a batch.
type Ticket struct {
	done <-chan struct{}
	err  *error
}

// Wait returns Flush's error. If ctx ends first it returns ctx's, and the item
// may still be flushed, so its result must not be read.
func (t Ticket) Wait(ctx context.Context) error {
	select {
	case <-t.done:
		return *t.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Do is Add and Wait. While callers come one at a time it flushes on the
// caller's goroutine, which saves two wake-ups. Like a call to go-redis, it
// then outlasts a cancellation, so a context with a deadline takes the long way.
func (b *Batcher[T]) Do(ctx context.Context, item T) error {
	_, hasDeadline := ctx.Deadline()
	b.mu.Lock()
	if hasDeadline || b.running > 0 || b.crowded {
		b.mu.Unlock()
		return b.Add(item).Wait(ctx)
	}
	b.running++
	b.mu.Unlock()

	err := b.flush([]T{item})
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.waiting) > 0 {
		go b.run()
	} else {
		b.running--
	}
	return err
}

// Add puts an item in the next batch. Batches on different lanes may overtake each other.
func (b *Batcher[T]) Add(item T) Ticket { return b.AddAfter(Ticket{}, item) }

// AddAfter is Add for an item that must not overtake an earlier one.
func (b *Batcher[T]) AddAfter(earlier Ticket, item T) Ticket {
	size := b.Size(item)
	follows := earlier.done != nil
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.hasRoomFor(size) {
		b.waiting = append(b.waiting, &batch[T]{done: make(chan struct{})})
		worthALane := b.running < b.Lanes && !b.near && !follows
		if b.running == 0 || worthALane {
			b.running++
			go b.run()
		}
	}
	last := b.waiting[len(b.waiting)-1]
	last.items = append(last.items, item)
	last.bytes += size
	if follows && earlier.done != last.done {
		last.after = append(last.after, earlier.done)
	}
	return Ticket{last.done, &last.err}
}

func (b *Batcher[T]) hasRoomFor(size int) bool {
	if len(b.waiting) == 0 {
		return false
	}
	last := b.waiting[len(b.waiting)-1]
	return len(last.items) < maxItems && last.bytes+size <= maxBytes
}

func (b *Batcher[T]) run() {
	for {
		runtime.Gosched() // callers that are ready to run join this batch
		b.mu.Lock()
		if len(b.waiting) == 0 {
			b.waiting = nil
			b.running--
			b.mu.Unlock()
			return
		}
		next := b.waiting[0]
		b.waiting[0], b.waiting, b.crowded = nil, b.waiting[1:], len(next.items) > 1
		b.mu.Unlock()

		for _, earlier := range next.after {
			<-earlier
		}
		next.err = b.flush(next.items)
		close(next.done)
	}
}

func (b *Batcher[T]) flush(items []T) error {
	began := time.Now()
	err := b.Flush(items)
	b.mu.Lock()
	defer b.mu.Unlock()
	if err == nil {
		b.near = b.near || time.Since(began) < near
		return nil
	}
	for _, w := range b.waiting {
		w.err = err
		close(w.done)
	}
	b.waiting = nil
	return err
}
