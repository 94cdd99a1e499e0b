package httpserver

import (
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"weak"
)

// A listener knows its open connections, hijacked ones too.
type listener struct {
	net.Listener
	headerTimeout, stallTimeout time.Duration
	draining                    atomic.Bool

	// The pointers are weak so that, as under a plain server, the collector
	// closes a hijacked connection that its owner has dropped.
	mu   sync.Mutex
	open map[weak.Pointer[conn]]struct{}
}

func newListener(socket net.Listener, stallTimeout time.Duration) *listener {
	return &listener{
		Listener: socket, headerTimeout: headerTimeout, stallTimeout: stallTimeout,
		open: map[weak.Pointer[conn]]struct{}{},
	}
}

func (l *listener) Accept() (net.Conn, error) {
	socket, err := l.Listener.Accept()
	if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) {
		l.closeSilent() // net/http tries again
	}
	if err != nil {
		return nil, err
	}
	c := newConn(socket, l)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.open[c.key] = struct{}{}
	return c, nil
}

// closeSilent frees the descriptors of idle connections, which could otherwise
// keep new clients out for all of idleTimeout.
func (l *listener) closeSilent() {
	for _, c := range l.all() {
		c.closeIfSilent(silenceTime)
	}
}

func (l *listener) forget(key weak.Pointer[conn]) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.open, key)
}

func (l *listener) all() []*conn {
	l.mu.Lock()
	defer l.mu.Unlock()
	conns := make([]*conn, 0, len(l.open))
	for key := range l.open {
		if c := key.Value(); c != nil {
			conns = append(conns, c)
		}
	}
	return conns
}
