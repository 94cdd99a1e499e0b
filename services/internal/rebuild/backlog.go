package rebuild

import (
	"context"
	"sync"
	"time"

	"github.com/lastcall/lastcall/infra/wait"
)

// quiet is the silence that ends a save, which may be a rename and several
// writes. If more follows after all, the build is started again.
const quiet = 30 * time.Millisecond

// A backlog is the changes that have not been acted on. It has one reader.
type backlog struct {
	noted chan struct{} // of capacity one

	mu        sync.Mutex
	need      need
	last      time.Time
	threshold need // the least that interrupts the reader
	interrupt func()
}

func newBacklog() *backlog { return &backlog{noted: make(chan struct{}, 1), interrupt: func() {}} }

func (b *backlog) note(n need) {
	if n == nothing {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.need = max(b.need, n)
	b.last = time.Now()
	if n >= b.threshold {
		b.interrupt()
	}
	wait.Wake(b.noted)
}

// take waits for a save to end, and empties the backlog. It returns nothing once ctx has ended.
func (b *backlog) take(ctx context.Context) need {
	for rest := time.Duration(0); wait.ForOr(ctx, rest, b.noted); {
		var n need
		if n, rest = b.takeIfQuiet(); n != nothing {
			return n
		}
	}
	return nothing
}

func (b *backlog) takeIfQuiet() (n need, retryAfter time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.need == nothing {
		return nothing, time.Hour
	}
	if left := quiet - time.Since(b.last); left > 0 {
		return nothing, left
	}
	n = b.need
	b.need = nothing
	return n, 0
}

// until returns a context that ends once the backlog holds at least the given need.
func (b *backlog) until(ctx context.Context, threshold need) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.threshold, b.interrupt = threshold, cancel
	if b.need >= threshold {
		cancel()
	}
	return ctx, cancel
}
