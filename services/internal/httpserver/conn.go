package httpserver

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/http"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"weak"

	"golang.org/x/sys/unix"
)

// A conn knows whether a request has begun on it, which net/http tells only
// once the headers are complete.
type conn struct {
	net.Conn
	listener    *listener
	key         weak.Pointer[conn] // in listener.open
	opened      time.Duration      // an uptime
	silentSince atomic.Int64       // an uptime, or busy

	awaitedPreface string                    // what is missing of HTTP/2's; empty once the protocol is known
	http2          atomic.Pointer[http2Conn] // nil for HTTP/1

	mu    sync.Mutex
	state http.ConnState
	stall stallState
}

const busy = -1

var started = time.Now()

func uptime() time.Duration { return time.Since(started) }

func newConn(socket net.Conn, l *listener) *conn {
	c := &conn{Conn: socket, listener: l, opened: uptime(), awaitedPreface: preface, state: http.StateNew}
	c.key = weak.Make(c)
	c.silentSince.Store(int64(c.opened))
	_ = c.applyWriteDeadline() // it fails only on a closed socket
	return c
}

// track is the server's ConnState hook. In HTTP/2, active means that a stream is open.
func track(socket net.Conn, state http.ConnState) {
	c, _ := socket.(*conn)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.state = state
	switch state {
	case http.StateIdle:
		c.silentSince.Store(int64(uptime()))
	case http.StateActive:
		c.silentSince.Store(busy)
	case http.StateHijacked:
		_ = c.Conn.SetDeadline(time.Time{}) // the new owner sets its own
		runtime.AddCleanup(c, c.listener.forget, c.key)
	}
}

func (c *conn) Read(p []byte) (int, error) {
	if h := c.http2.Load(); h != nil {
		return h.read(p)
	}
	n, err := c.readOrStall(p)
	if c.awaitedPreface != "" {
		c.matchPreface(p[:n])
	}
	if n > 2 || len(bytes.Trim(p[:n], "\r\n")) > 0 { // old clients follow a body with a blank line
		wasSilent := c.silentSince.Swap(busy) != busy
		if wasSilent && n < firstPeek {
			c.limitHeaders()
		}
	}
	return n, err
}

// firstPeek is how many bytes net/http awaits on an idle connection before it
// replaces the idle timeout with the one for headers.
const firstPeek = 4

// limitHeaders starts the time limit on the headers of the next request.
func (c *conn) limitHeaders() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.state == http.StateIdle {
		_ = c.Conn.SetReadDeadline(time.Now().Add(c.listener.headerTimeout))
	}
}

// silentFor reports whether the connection has had no request for so long.
func (c *conn) silentFor(d time.Duration) bool {
	since := c.silentSince.Load()
	if since == busy || uptime()-time.Duration(since) < d || readable(c.Conn) {
		return false
	}
	return c.silentSince.Load() == since // or a request was read just now
}

// closeIfSilent closes the connection if it has had no request for so long.
func (c *conn) closeIfSilent(d time.Duration) (closed bool) {
	if h := c.http2.Load(); h != nil {
		closed = h.dismissIfSilent(d)
	} else {
		closed = c.silentFor(d)
	}
	if closed {
		_ = c.Close()
	}
	return closed
}

// drain lifts the time limit on the headers of the next request, as one that has
// begun gets the whole drain. A client of HTTP/2 is asked to go elsewhere.
func (c *conn) drain() {
	if h := c.http2.Load(); h != nil {
		h.drain()
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.state == http.StateNew || c.state == http.StateIdle {
		_ = c.Conn.SetReadDeadline(time.Time{})
	}
}

func (c *conn) Close() error {
	defer c.listener.forget(c.key)
	return c.Conn.Close()
}

// CloseWrite lets net/http deliver an answer to a client that is still sending.
func (c *conn) CloseWrite() error {
	if socket, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return socket.CloseWrite()
	}
	return nil
}

// SyscallConn lets whoever hijacks the connection set its socket's options.
func (c *conn) SyscallConn() (syscall.RawConn, error) {
	if socket, ok := c.Conn.(syscall.Conn); ok {
		return socket.SyscallConn()
	}
	return nil, errors.ErrUnsupported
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
