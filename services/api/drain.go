package api

import (
	"bytes"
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
	began time.Duration // the uptime at which the drain did

	mu   sync.Mutex
	open map[*conn]struct{}
}

func (l *listener) Accept() (net.Conn, error) {
	socket, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &conn{Conn: socket, listener: l, between: true}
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
	for readable(l.Listener) && pause(ctx, time.Millisecond) {
		l.sweep(silenceTime) // Serve may be out of descriptors
	}
}

// drain reports whether every connection was closed before ctx ended.
func (l *listener) drain(ctx context.Context) bool {
	for open := l.sweep(silenceTime); open > 0; open = l.sweep(silenceTime) {
		if !pause(ctx, 2*time.Millisecond+time.Duration(open)*2*time.Microsecond) {
			return l.sweep(0) == 0
		}
	}
	return true
}

// sweep closes the connections that have been silent for so much of the drain,
// and returns how many are left.
func (l *listener) sweep(silence time.Duration) (left int) {
	for _, c := range l.all() {
		since := c.silentSince.Load()
		if since != busy && uptime()-max(l.began, time.Duration(since)) >= silence && !readable(c.Conn) && c.silentSince.Load() == since {
			_ = c.Close()
			continue
		}
		left++
		c.mu.Lock()
		if c.between { // a request that has begun gets the whole drain for its headers
			_ = c.SetReadDeadline(time.Time{})
		}
		c.mu.Unlock()
	}
	return left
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

	mu      sync.Mutex
	between bool // no handler has it, so its deadline is net/http's for the headers
}

const busy = -1

var started = time.Now()

func uptime() time.Duration { return time.Since(started) }

func track(socket net.Conn, state http.ConnState) {
	c, _ := socket.(*conn)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.between = state == http.StateNew || state == http.StateIdle
	if state == http.StateIdle {
		c.silentSince.Store(int64(uptime()))
	} else if state != http.StateNew {
		c.silentSince.Store(busy)
	}
}

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 2 || len(bytes.Trim(p[:n], "\r\n")) > 0 { // old clients follow a body with a blank line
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
