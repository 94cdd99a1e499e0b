package executor

import (
	"runtime"
	"sync"
	"time"
)

const (
	largePayload = 4 << 20
	collectAfter = 12 << 20 // bytes of large payloads
)

// garbage keeps large payloads from doubling the heap. Reading one leaves copies
// of it behind, and Go would let those grow as large as all that is in use.
type garbage struct {
	mu        sync.Mutex
	bytes     int
	notBefore time.Time // so that collecting a large heap takes little of its time
}

func (g *garbage) note(payloadSize int) {
	if payloadSize < largePayload {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.bytes += payloadSize
	began := time.Now()
	if g.bytes < collectAfter || began.Before(g.notBefore) {
		return
	}
	runtime.GC()
	g.bytes = 0
	g.notBefore = time.Now().Add(2 * time.Since(began))
}
