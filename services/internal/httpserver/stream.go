package httpserver

import (
	"context"
	"io"
	"net/http"
	"sync"
	"time"
)

// streamPiece is how much must move within the stall timeout.
const streamPiece = 16 << 10

// A stream is the writer of one HTTP/2 request. It keeps the limits of stall.go
// for that request alone, as a client can withhold one body, or the window for
// one answer, on a connection that is otherwise busy.
type stream struct {
	http.ResponseWriter
	control    *http.ResponseController
	body, sent stallTimer
	unflushed  bool
}

// serveStream calls next with a limit on each wait for the client.
func serveStream(next http.Handler, w http.ResponseWriter, r *http.Request, timeout time.Duration) {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	control := http.NewResponseController(w)
	s := &stream{
		ResponseWriter: w, control: control,
		body: stallTimer{timeout: timeout, setDeadline: control.SetReadDeadline, cancel: cancel},
		sent: stallTimer{timeout: timeout, setDeadline: control.SetWriteDeadline, cancel: cancel},
	}
	defer s.body.end()
	defer s.sent.end()
	handed := r.WithContext(ctx)
	handed.Body = streamBody{r.Body, &s.body}
	next.ServeHTTP(s, handed)
	if s.unflushed && r.Method != http.MethodHead && r.Context().Err() == nil {
		s.sent.limitRest()
	}
}

type streamBody struct {
	io.ReadCloser
	timer *stallTimer
}

func (b streamBody) Read(p []byte) (int, error) {
	b.timer.start()
	n, err := b.ReadCloser.Read(p)
	return n, b.timer.stop(err)
}

func (s *stream) Write(p []byte) (written int, err error) {
	s.unflushed = true
	for {
		piece := p[written:min(written+streamPiece, len(p))]
		s.sent.start()
		n, err := s.ResponseWriter.Write(piece)
		err = s.sent.stop(err)
		written += n
		if err != nil || written == len(p) {
			return written, err
		}
	}
}

func (s *stream) Flush() { _ = s.FlushError() }

func (s *stream) FlushError() error {
	s.unflushed = false
	s.sent.start()
	return s.sent.stop(s.control.Flush())
}

func (s *stream) SetReadDeadline(t time.Time) error  { return s.body.giveWayTo(t) }
func (s *stream) SetWriteDeadline(t time.Time) error { return s.sent.giveWayTo(t) }

func (s *stream) CloseNotify() <-chan bool {
	return s.ResponseWriter.(http.CloseNotifier).CloseNotify() //nolint:forcetypeassert,staticcheck // net/http's has it
}

func (s *stream) Unwrap() http.ResponseWriter { return s.ResponseWriter }

// A stallTimer limits the waits in one direction of a stream.
type stallTimer struct {
	timeout     time.Duration
	setDeadline func(time.Time) error // net/http's, which panics once the handler has returned
	cancel      func()                // the request

	mu          sync.Mutex
	timer       *time.Timer
	waiting     bool
	ownDeadline bool // the handler has set one
	stalled     bool
	ended       bool
}

func (t *stallTimer) start() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.waiting = true
	t.rewind()
}

// stop ends the wait that gave err, and returns the error for the handler.
func (t *stallTimer) stop(err error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.waiting = false
	t.rewind()
	if t.stalled && err != nil {
		return ErrStalled
	}
	return err
}

func (t *stallTimer) giveWayTo(deadline time.Time) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ended {
		return io.ErrClosedPipe
	}
	t.ownDeadline = !deadline.IsZero()
	t.rewind()
	return t.setDeadline(deadline)
}

// limitRest covers what net/http sends after the handler has returned.
func (t *stallTimer) limitRest() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.ownDeadline {
		_ = t.setDeadline(time.Now().Add(t.timeout)) // it never fails
	}
}

func (t *stallTimer) end() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ended = true
	t.rewind()
}

func (t *stallTimer) runs() bool { return t.waiting && !t.ownDeadline && !t.ended }

func (t *stallTimer) rewind() {
	switch {
	case t.runs() && t.timer == nil:
		t.timer = time.AfterFunc(t.timeout, t.expire)
	case t.runs():
		t.timer.Reset(t.timeout)
	case t.timer != nil:
		t.timer.Stop()
	}
}

func (t *stallTimer) expire() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.runs() {
		t.stalled = true
		_ = t.setDeadline(time.Unix(1, 0)) // long past, so the wait ends now
		t.cancel()
	}
}
