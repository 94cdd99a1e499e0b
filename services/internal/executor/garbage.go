package executor

import (
	"runtime"
	"sync"
	"time"
)

const (
	largePayload = 256 << 10
	collectAfter = 12 << 20 // bytes of large payloads
)

// garbage keeps large payloads from doubling the heap. Reading one leaves copies
// of it behind, and Go would let those grow as large as all that is in use.
type garbage struct {
	mu         sync.Mutex
	bytes      int
	collecting bool
	notBefore  time.Time // so that collecting a large heap takes little of its time
}

func (g *garbage) note(payloadSize int) {
	if payloadSize < largePayload {
		return
	}
	if !g.isDue(payloadSize) {
		return
	}
	began := time.Now()
	runtime.GC()
	g.mu.Lock()
	defer g.mu.Unlock()
	g.collecting = false
	g.notBefore = time.Now().Add(4 * time.Since(began))
}

func (g *garbage) isDue(payloadSize int) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.bytes += payloadSize
	if g.bytes < collectAfter || g.collecting || time.Now().Before(g.notBefore) {
		return false
	}
	g.bytes = 0
	g.collecting = true
	return true
}
