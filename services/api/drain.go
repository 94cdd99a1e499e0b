package api

import (
	"context"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// http.Server.Shutdown drops a request that is on its way to an idle
// connection, or in the accept backlog. So the drain is done here instead: let
// no new connection form, accept those that have, answer each request with
// "Connection: close", and close only what stays silent.
const (
	handshakeTime = 30 * time.Millisecond // for a handshake under way to reach the backlog
	silenceTime   = time.Second           // for a request to begin on an open connection
)

// A listener knows its open connections, hijacked ones too.
type listener struct {
	net.Listener

	mu   sync.Mutex
	open map[*conn]struct{}
}

func (l *listener) Accept() (net.Conn, error) {
	socket, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &conn{Conn: socket, listener: l}
	c.silentSince.Store(int64(uptime()))
	l.mu.Lock()
	defer l.mu.Unlock()
	l.open[c] = struct{}{}
	return c, nil
}

// stopAccepting closes the listener once its backlog is empty for good, as
// closing resets what is in it. An inherited socket keeps its backlog for the
// next process, and a filter would deafen that one.
func (l *listener) stopAccepting(ctx context.Context, inherited bool) {
	defer l.Close()
	if inherited {
		return
	}
	if ignoreNewConnections(l.Listener) {
		pause(ctx, handshakeTime)
	}
	for readable(l.Listener) && pause(ctx, time.Millisecond) { //nolint:revive // Serve is accepting them
	}
}

// drain reports whether every connection was closed before ctx ended.
func (l *listener) drain(ctx context.Context) bool {
	began := uptime()
	for {
		open := l.all()
		if len(open) == 0 {
			return true
		}
		for _, c := range open {
			since := c.silentSince.Load()
			if since != busy && uptime()-max(began, time.Duration(since)) >= silenceTime && !readable(c.Conn) && c.silentSince.Load() == since {
				_ = c.Close()
			}
		}
		if !pause(ctx, 2*time.Millisecond+time.Duration(len(open))*time.Microsecond) {
			return l.onlySilent()
		}
	}
}

// onlySilent closes the silent connections, and reports whether that was all.
func (l *listener) onlySilent() bool {
	for _, c := range l.all() {
		if c.silentSince.Load() != busy && !readable(c.Conn) {
			_ = c.Close()
		}
	}
	return len(l.all()) == 0
}

func (l *listener) all() []*conn {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Keys(l.open))
}

// A conn knows whether a request has begun on it. net/http tells only once the
// headers are complete.
type conn struct {
	net.Conn
	listener    *listener
	silentSince atomic.Int64 // an uptime, or busy
}

const busy = -1

var started = time.Now()

func uptime() time.Duration { return time.Since(started) }

func track(socket net.Conn, state http.ConnState) {
	c, _ := socket.(*conn)
	if state == http.StateIdle {
		c.silentSince.Store(int64(uptime()))
	} else if state != http.StateNew {
		c.silentSince.Store(busy)
	}
}

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.silentSince.Store(busy)
	}
	return n, err
}

func (c *conn) Close() error {
	err := c.Conn.Close()
	c.listener.mu.Lock()
	defer c.listener.mu.Unlock()
	delete(c.listener.open, c)
	return err
}

// ReadFrom keeps sendfile working.
func (c *conn) ReadFrom(r io.Reader) (int64, error) { return io.Copy(c.Conn, r) }

// CloseWrite lets net/http deliver an answer to a client that is still sending.
func (c *conn) CloseWrite() error {
	if socket, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return socket.CloseWrite()
	}
	return nil
}

// readable reports whether the kernel holds data, or a connection, for socket.
func readable(socket io.Closer) (yes bool) {
	control(socket, func(fd int) {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0) //nolint:gosec // a descriptor
		yes = n > 0 || err == unix.EINTR
	})
	return yes
}

// control calls fn with the descriptor of socket, unless it is closed.
func control(socket io.Closer, fn func(fd int)) {
	if socket, ok := socket.(syscall.Conn); ok {
		if raw, err := socket.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { fn(int(fd)) })
		}
	}
}
