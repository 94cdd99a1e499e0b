package httpserver

import (
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// net/http sends one GOAWAY, which refuses each call that is on its way. Many
// clients cannot repeat those: a proxy that has passed on the body, or gRPC with
// a large message. So GOAWAY is sent from here, in the two steps of RFC 9113,
// section 6.8. The notice asks for no new calls, and refuses none. The last one
// comes when the connection has been silent, and names the last call served.

// An http2Conn is a conn whose client has sent the preface of HTTP/2. Its bytes
// belong to many requests or to none, so the rules of HTTP/1 do not hold: a read
// that waits is no stall, and a ping is no request.
type http2Conn struct {
	conn *conn

	reading   sync.Mutex // not held while a read waits
	in        frames
	limited   bool // the time limit on headers runs
	dismissed bool // no more frames reach net/http

	writing sync.Mutex
	out     frames
	noticed bool

	used       atomic.Bool // a request has begun
	noticeSent sync.Once
}

// matchPreface takes the first bytes of the connection. net/http reads none
// beyond the preface until it has seen all of it.
func (c *conn) matchPreface(p []byte) {
	rest := c.awaitedPreface
	if len(p) > len(rest) || string(p) != rest[:len(p)] {
		c.awaitedPreface = ""
		return
	}
	c.awaitedPreface = rest[len(p):]
	if c.awaitedPreface == "" {
		c.http2.Store(&http2Conn{conn: c})
	}
}

func (h *http2Conn) read(p []byte) (int, error) {
	n, err := h.conn.Conn.Read(p)
	h.reading.Lock()
	defer h.reading.Unlock()
	if h.dismissed {
		return 0, io.EOF
	}
	wasInHeaders := h.in.inHeaders()
	h.in.scan(p[:n])
	if wasInHeaders || h.in.inHeaders() {
		h.conn.restartSilence() // net/http may not have made a request of it yet
	}
	h.used.Store(h.in.lastStream > 0)
	h.limitHeaders()
	return n, err
}

// restartSilence leaves a busy connection busy.
func (c *conn) restartSilence() {
	if since := c.silentSince.Load(); since != busy {
		c.silentSince.CompareAndSwap(since, int64(uptime()))
	}
}

// limitHeaders keeps a time limit on headers, for which net/http has none here.
// Until they are complete, no other frame can come.
func (h *http2Conn) limitHeaders() {
	if h.limited == h.in.inHeaders() {
		return
	}
	h.limited = h.in.inHeaders()
	var deadline time.Time
	if h.limited {
		deadline = time.Now().Add(h.conn.listener.headerTimeout)
	}
	_ = h.conn.Conn.SetReadDeadline(deadline) // it fails only on a closed socket
}

func (h *http2Conn) write(p []byte) (int, error) {
	h.writing.Lock()
	defer h.writing.Unlock()
	h.noticeIfDue() // ahead of a stream's goodbye, so that its client does not call here again
	n, err := h.conn.writeAll(p)
	h.out.scan(p[:n])
	h.noticeIfDue()
	return n, err
}

// isNoticeDue lets a new connection make its first call, as some clients give up
// on one that is sent away unused.
func (h *http2Conn) isNoticeDue() bool {
	return h.conn.listener.draining.Load() && (h.used.Load() || uptime()-h.conn.opened > silenceTime/2)
}

// noticeIfDue needs h.writing.
func (h *http2Conn) noticeIfDue() {
	if !h.noticed && h.isNoticeDue() && h.out.admitsGoAway() {
		h.noticed = true
		_, _ = h.conn.writeAll(goAway(anyStream)) // what net/http writes next fails too
	}
}

// drain gives notice on a connection where nothing is being written, and lets
// headers take as long as they need. It does not wait for the client.
func (h *http2Conn) drain() {
	_ = h.conn.Conn.SetReadDeadline(time.Time{})
	if !h.isNoticeDue() {
		return
	}
	h.noticeSent.Do(func() {
		go func() {
			h.writing.Lock()
			defer h.writing.Unlock()
			h.noticeIfDue()
		}()
	})
}

// dismissIfSilent sends the last GOAWAY, if there has been no call for so long.
func (h *http2Conn) dismissIfSilent(d time.Duration) (dismissed bool) {
	if !h.writing.TryLock() {
		return false
	}
	defer h.writing.Unlock()
	h.reading.Lock()
	defer h.reading.Unlock()
	// A client answers data with window updates. On a closed socket those would
	// cause a reset, and with it the loss of what is still to be sent.
	if h.in.inHeaders() || !h.conn.silentFor(d) || hasUnsent(h.conn.Conn) {
		return false
	}
	h.dismissed = true
	if h.out.admitsGoAway() {
		_ = h.conn.Conn.SetWriteDeadline(time.Now().Add(100 * time.Millisecond))
		_, _ = h.conn.Conn.Write(goAway(h.in.lastStream)) // the client may be gone
	}
	return true
}

// http2Config differs from net/http's, where one call that is not being read
// fills the window of the connection, and so holds up all the others.
func http2Config() *http.HTTP2Config {
	return &http.HTTP2Config{
		MaxReceiveBufferPerStream:     256 << 10,
		MaxReceiveBufferPerConnection: 4<<20 - 1,
		MaxReadFrameSize:              streamPiece, // a handler sees no progress until a frame is whole
	}
}
