// Package batch merges concurrent calls into one round trip. A lone call
// leaves at once: batches form only while an earlier one is under way.
package batch

import (
	"context"
	"runtime"
	"sync"
)

const (
	maxItems = 1000
	maxBytes = 1 << 20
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
}

type batch[T any] struct {
	items []T
	bytes int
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

// Add puts an item in the next batch.
func (b *Batcher[T]) Add(item T) Ticket {
	size := b.Size(item)
	b.mu.Lock()
	defer b.mu.Unlock()
	if n := len(b.waiting); n == 0 || len(b.waiting[n-1].items) == maxItems || b.waiting[n-1].bytes+size > maxBytes {
		b.waiting = append(b.waiting, &batch[T]{done: make(chan struct{})})
		if b.running < b.Lanes {
			b.running++
			go b.run()
		}
	}
	last := b.waiting[len(b.waiting)-1]
	last.items, last.bytes = append(last.items, item), last.bytes+size
	return Ticket{last.done, &last.err}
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
		b.waiting[0], b.waiting = nil, b.waiting[1:]
		b.mu.Unlock()

		if next.err = b.Flush(next.items); next.err != nil {
			b.failWaiting(next.err)
		}
		close(next.done)
	}
}

func (b *Batcher[T]) failWaiting(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, w := range b.waiting {
		w.err = err
		close(w.done)
	}
	b.waiting = nil
}
