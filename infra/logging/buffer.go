package logging

import (
	"io"
	"sync"
	"time"
)

const (
	flushEvery  = 10 * time.Millisecond
	maxBuffered = 1 << 20
	chunkSize   = 64 << 10

	// stuckAfter is how long the reader of the log may take nothing before
	// lines are dropped. Waiting longer would hold up a drain.
	stuckAfter = 500 * time.Millisecond
)

// A buffer turns many lines into one write.
type buffer struct {
	out io.Writer

	mu             sync.Mutex
	pending, spare []byte
	busy           bool      // a write is due or under way
	progress       time.Time // when out last took something
	timer          *time.Timer
}

func newBuffer(out io.Writer) *buffer { return &buffer{out: out} }

func (b *buffer) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.await(func() bool { return len(b.pending) < maxBuffered }) {
		return 0, io.ErrShortWrite
	}
	b.pending = append(b.pending, line...)
	if !b.busy {
		b.busy, b.progress = true, time.Now()
		b.timer = time.AfterFunc(flushEvery, b.drain)
	}
	return len(line), nil
}

func (b *buffer) drain() {
	b.mu.Lock()
	defer b.mu.Unlock()
	lines := b.pending
	b.pending = b.spare[:0]
	for rest := lines; len(rest) > 0; b.progress = time.Now() {
		n := wholeLines(rest)
		b.mu.Unlock()
		_, _ = b.out.Write(rest[:n]) // there is nowhere to report a failure
		b.mu.Lock()
		rest = rest[n:]
	}
	b.spare = lines
	if b.busy = len(b.pending) > 0; b.busy {
		b.timer.Reset(flushEvery)
	}
}

// wholeLines is the length of the first chunk of text that ends a line.
func wholeLines(text []byte) int {
	n := min(len(text), chunkSize)
	for n < len(text) && text[n-1] != '\n' {
		n++
	}
	return n
}

func (b *buffer) flush() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.await(func() bool { return !b.busy })
}

// await hurries the writes until done is true, or the reader is stuck.
func (b *buffer) await(done func() bool) bool {
	for !done() {
		if b.timer.Stop() {
			b.progress = time.Now()
			go b.drain()
		} else if time.Since(b.progress) > stuckAfter {
			return false
		}
		b.mu.Unlock()
		time.Sleep(100 * time.Microsecond)
		b.mu.Lock()
	}
	return true
}
