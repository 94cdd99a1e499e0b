package logging

import (
	"bytes"
	"io"
	"sync"
	"time"
)

const (
	// writeEvery is how long routine lines gather before they are written.
	writeEvery = 10 * time.Millisecond

	// chunkSize is what a pipe takes in one piece. So processes that share one
	// do not mix their lines, and an exit leaves no half of a line.
	chunkSize = 4 << 10

	// Past slowBacklog bytes, callers wait for the reader. If they cannot, the
	// backlog grows: routine lines are dropped past fullBacklog, and urgent ones
	// past twice that. In a shutdown the oldest go instead, past twice that too.
	slowBacklog = 256 << 10
	fullBacklog = 1 << 20

	// lastWords is how much of its end a log keeps when there is no time for all.
	lastWords = 8 << 10
)

// How long a caller waits for the reader.
const (
	stuckAfter      = 500 * time.Millisecond // while it takes nothing
	maxWait         = 5 * time.Second        // while it is slow
	maxWaitStopping = 100 * time.Millisecond // for an urgent line in a shutdown; a routine one never waits then
)

// An Output stands between a logger and its reader. It gathers lines into few
// writes, and decides who waits and what is dropped when the reader is slow.
type Output struct {
	out         io.Writer
	reportDrops func(lines int) // logs that they were

	mu         sync.Mutex
	backlog    bytes.Buffer
	queued     int64 // bytes that have entered the backlog
	settled    int64 // bytes that have been written or dropped
	timer      *time.Timer
	busy       bool      // a write is due or under way
	progressAt time.Time // when the reader last took something
	changed    chan struct{}
	behind     bool // a wait ran out; nobody waits until the backlog is gone
	stopping   bool
	unbuffered bool
	dropped    int
	unreported int
}

// Dropped is the number of lines that the reader never got.
func (o *Output) Dropped() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.dropped
}

// Hurry says that a shutdown has begun, which a slow reader must not hold up.
func (o *Output) Hurry() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.stopping = true
	o.wakeWaiters()
}

// Flush returns once all that has been logged is written, or the reader has had
// its time.
func (o *Output) Flush() {
	o.mu.Lock()
	defer o.mu.Unlock()
	target := o.queued
	o.await(func() bool { return o.settled >= target })
}

// FlushBy is the last Flush of a shutdown. If the reader is too slow for the
// deadline, older lines are dropped so that the last ones get out.
func (o *Output) FlushBy(deadline time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	idle := func() bool { return !o.busy }
	left := min(time.Until(deadline), maxWait)
	if o.awaitFor(idle, func() time.Duration { return left - stuckAfter }) {
		return
	}
	o.dropOldest(lastWords)
	left = min(time.Until(deadline), stuckAfter)
	o.behind = !o.awaitFor(idle, func() time.Duration { return left })
}

// Close flushes the log, and has every later line written at once.
func (o *Output) Close() {
	o.mu.Lock()
	o.unbuffered = true
	o.mu.Unlock()
	o.Flush()
}

// admit waits for room for a line. It reports whether the line may be written,
// and whether to flush after it.
func (o *Output) admit(urgent bool) (admitted, flush bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	limit := 2 * fullBacklog
	if !urgent {
		limit = fullBacklog
		o.await(func() bool { return o.stopping || o.backlog.Len() < slowBacklog })
	}
	if o.stopping {
		o.dropOldest(2 * fullBacklog) // the newest lines say how the shutdown went
	} else if o.backlog.Len() >= limit {
		o.dropped++
		o.unreported++
		return false, false
	}
	return true, urgent || o.unbuffered
}

// An inlet is the writer that a slog handler is given. It never waits, as the
// handler calls it under a lock.
type inlet struct{ *Output }

func (in inlet) Write(line []byte) (int, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.queued += int64(len(line))
	if !in.busy {
		in.busy = true
		in.progressAt = time.Now()
		in.timer = time.AfterFunc(writeEvery, in.writeBacklog)
	}
	return in.backlog.Write(line)
}

// writeBacklog runs on a goroutine of its own, since a write may never return.
func (o *Output) writeBacklog() {
	o.mu.Lock()
	defer o.mu.Unlock()
	var chunk []byte
	for o.backlog.Len() > 0 {
		chunk = append(chunk[:0], o.takeLines(chunkSize)...)
		o.mu.Unlock()
		written, err := o.out.Write(chunk)
		o.mu.Lock()
		o.settled += int64(len(chunk))
		o.progressAt = time.Now()
		if err != nil {
			o.countDropped(chunk[written:])
		} else if o.unreported > 0 && o.backlog.Len() < slowBacklog {
			lines := o.unreported
			o.unreported = 0
			o.mu.Unlock()
			o.reportDrops(lines)
			o.mu.Lock()
		}
		o.wakeWaiters()
	}
	o.busy = false
	o.behind = false
	o.wakeWaiters()
}

// takeLines removes the oldest lines that fit in size, and at least one.
func (o *Output) takeLines(size int) []byte {
	text := o.backlog.Bytes()
	end := bytes.LastIndexByte(text[:min(size, len(text))], '\n')
	if end < 0 {
		end = bytes.IndexByte(text, '\n')
	}
	return o.backlog.Next(end + 1)
}

// dropOldest shortens the backlog to about keep bytes.
func (o *Output) dropOldest(keep int) {
	if excess := o.backlog.Len() - keep; excess > 0 {
		oldest := o.takeLines(excess)
		o.settled += int64(len(oldest))
		o.countDropped(oldest)
	}
}

func (o *Output) countDropped(text []byte) {
	lines := bytes.Count(text, []byte("\n"))
	o.dropped += lines
	o.unreported += lines
}

// await waits for done, unless an earlier wait has shown that to be in vain.
func (o *Output) await(done func() bool) {
	if !o.behind && !done() && !o.awaitFor(done, o.waitLimit) {
		o.behind = true
	}
}

func (o *Output) waitLimit() time.Duration {
	if o.stopping {
		return maxWaitStopping
	}
	return maxWait
}

// awaitFor reports whether done came true within the limit, which may change
// meanwhile, and before the reader got stuck. It releases the lock to wait.
func (o *Output) awaitFor(done func() bool, limit func() time.Duration) bool {
	began := time.Now()
	for !done() {
		if o.timer.Stop() {
			o.progressAt = time.Now()
			go o.writeBacklog()
		}
		left := min(limit()-time.Since(began), stuckAfter-time.Since(o.progressAt))
		if left <= 0 {
			return false
		}
		if o.changed == nil {
			o.changed = make(chan struct{})
		}
		changed := o.changed
		o.mu.Unlock()
		select {
		case <-changed:
		case <-time.After(left):
		}
		o.mu.Lock()
	}
	return true
}

func (o *Output) wakeWaiters() {
	if o.changed != nil {
		close(o.changed)
		o.changed = nil
	}
}
