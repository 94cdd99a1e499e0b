package httpserver

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"syscall"
	"time"
)

// net/http's ReadTimeout and WriteTimeout limit a whole request, and so would cut
// a slow upload or a long stream. The limit here is on waiting for the client
// with no progress. It is kept on the connection, as net/http reads bodies and
// writes answers there that no handler sees. It gives way to a deadline that a
// handler has set, and ends with a hijack. For HTTP/2, see also stream.go.

// ErrStalled is in the error of a read or a write that waited too long for the
// client. It is a timeout, and matches [os.ErrDeadlineExceeded].
var ErrStalled error = stallError{}

type stallError struct{}

func (stallError) Error() string { return "the client stalled" }
func (stallError) Timeout() bool { return true }
func (stallError) Unwrap() error { return os.ErrDeadlineExceeded }

// triesPerTimeout is how often a blocked write is tried within the stall timeout.
const triesPerTimeout = 30

// A stallState is the part of a conn that finds stalls. conn.mu guards it.
type stallState struct {
	readDeadline, writeDeadline time.Time // as net/http or a handler set them

	freshDeadline bool  // nothing was read since readDeadline was set
	readingBody   bool  // a read of a body is under way
	readErr       error // every read fails once one has stalled
}

func (c *conn) SetDeadline(t time.Time) error {
	if err := c.SetReadDeadline(t); err != nil {
		return err
	}
	return c.SetWriteDeadline(t)
}

func (c *conn) SetReadDeadline(t time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stall.readDeadline = t
	c.stall.freshDeadline = true
	return c.applyReadDeadline()
}

func (c *conn) applyReadDeadline() error {
	if c.limitsRead() {
		return c.Conn.SetReadDeadline(time.Now().Add(c.listener.stallTimeout))
	}
	return c.Conn.SetReadDeadline(c.stall.readDeadline)
}

func (c *conn) limitsRead() bool { return c.stall.readingBody && c.stall.readDeadline.IsZero() }

func (c *conn) readOrStall(p []byte) (int, error) {
	if err := c.beginRead(len(p)); err != nil {
		return 0, err
	}
	n, err := c.Conn.Read(p)
	return n, c.endRead(err)
}

func (c *conn) beginRead(size int) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stall.readErr != nil {
		return c.stall.readErr
	}
	// Once it has the whole body, net/http clears the deadline and asks for one
	// byte, to learn if the client leaves. That read lasts as long as the handler.
	awaitsHangUp := size == 1 && c.stall.freshDeadline
	c.stall.freshDeadline = false
	c.stall.readingBody = c.state == http.StateActive && !awaitsHangUp
	if c.limitsRead() {
		return c.applyReadDeadline()
	}
	return nil
}

func (c *conn) endRead(err error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.limitsRead() && errors.Is(err, os.ErrDeadlineExceeded) {
		err = c.stalled("read")
		c.stall.readErr = err
	}
	c.stall.readingBody = false
	return err
}

func (c *conn) SetWriteDeadline(t time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if t.IsZero() && c.limitsWrite() {
		return nil // net/http asks this after each request
	}
	c.stall.writeDeadline = t
	return c.applyWriteDeadline()
}

// applyWriteDeadline has a blocked write return many times within the stall
// timeout, to be tried again. Left alone, the kernel would wake it only when a
// third of its buffer is free, and a slow reader would seem to have stopped.
func (c *conn) applyWriteDeadline() error {
	if c.limitsWrite() {
		return c.Conn.SetWriteDeadline(time.Now().Add(c.listener.stallTimeout / triesPerTimeout))
	}
	return c.Conn.SetWriteDeadline(c.stall.writeDeadline)
}

func (c *conn) limitsWrite() bool {
	_, isTLS := c.Conn.(*tls.Conn) // which cannot go on after a timeout
	return c.state != http.StateHijacked && c.stall.writeDeadline.IsZero() && !isTLS
}

func (c *conn) Write(p []byte) (int, error) {
	if h := c.http2.Load(); h != nil {
		return h.write(p)
	}
	return c.writeAll(p)
}

func (c *conn) writeAll(p []byte) (int, error) {
	written, err := c.writeOrStall(func(written int64) (int64, error) {
		n, err := c.Conn.Write(p[written:])
		return int64(n), err
	})
	return int(written), err
}

// writeOrStall calls write, with the number of bytes written so far, until it
// has finished or the client has stopped reading.
func (c *conn) writeOrStall(write func(written int64) (int64, error)) (written int64, err error) {
	futile := 0 // tries are counted, and not time, so a pause of this process is no stall
	for {
		n, err := write(written)
		written += n
		if !errors.Is(err, os.ErrDeadlineExceeded) || !c.renewWriteDeadline() {
			return written, err
		}
		if n > 0 {
			futile = 0
		} else {
			futile++
		}
		if futile > triesPerTimeout {
			c.reset()
			return written, c.stalled("write")
		}
	}
}

// renewWriteDeadline reports false if the deadline that passed is not ours.
func (c *conn) renewWriteDeadline() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.limitsWrite() && c.applyWriteDeadline() == nil
}

// reset closes the connection, and frees what the kernel has yet to send.
func (c *conn) reset() {
	if socket, ok := c.Conn.(*net.TCPConn); ok {
		_ = socket.SetLinger(0)
	}
	_ = c.Close()
}

func (c *conn) stalled(op string) error {
	local := c.LocalAddr()
	return &net.OpError{Op: op, Net: local.Network(), Source: local, Addr: c.RemoteAddr(), Err: ErrStalled}
}

// A file is a source that sendfile may take, and that can be read again.
type file interface {
	io.ReadSeeker
	syscall.Conn
}

// ReadFrom keeps sendfile working, and splice on a hijacked connection.
func (c *conn) ReadFrom(r io.Reader) (int64, error) {
	if c.hijacked() {
		return io.Copy(c.Conn, r)
	}
	source := r
	limited, isLimited := r.(*io.LimitedReader)
	if isLimited {
		source = limited.R
	}
	if f, ok := source.(file); ok {
		if start, err := f.Seek(0, io.SeekCurrent); err == nil { // a pipe cannot
			return c.sendFile(f, start, limited)
		}
	}
	return io.Copy(struct{ io.Writer }{c}, r)
}

// sendFile sends f from start on, and no more than limited allows, if it is not nil.
func (c *conn) sendFile(f file, start int64, limited *io.LimitedReader) (int64, error) {
	var source io.Reader = f
	var limit int64
	if limited != nil {
		source, limit = limited, limited.N
	}
	return c.writeOrStall(func(written int64) (int64, error) {
		// Where sendfile is not to be had, a try reads more than it writes.
		if _, err := f.Seek(start+written, io.SeekStart); err != nil {
			return 0, err
		}
		if limited != nil {
			limited.N = limit - written
		}
		return io.Copy(c.Conn, source)
	})
}

func (c *conn) hijacked() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.state == http.StateHijacked
}
