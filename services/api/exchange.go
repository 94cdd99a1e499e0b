package api

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lastcall/lastcall/services/internal/inflight"
)

// An exchange is one request and its answer. It is the handler's writer, and
// can do all that net/http's can.
type exchange struct {
	http.ResponseWriter
	server   *Server
	request  *http.Request // net/http's own, which handlers never see
	id       string
	began    time.Time
	rpc      bool // see looksLikeRPC
	item     *inflight.Item
	body     body
	uploads  uploads
	status   int      // zero until the header is written
	hijacked net.Conn // nil unless it is

	// Under http.TimeoutHandler these are set on another goroutine.
	unlimited atomic.Bool // see RPC
	mu        sync.Mutex
	route     string // its template, once matched
	failure   string // what was kept from the client
}

type exchangeKey struct{}

// exchangeOf returns nil for a context that is not a request's.
func exchangeOf(ctx context.Context) *exchange {
	x, _ := ctx.Value(exchangeKey{}).(*exchange)
	return x
}

func (x *exchange) setRoute(template string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.route = template
}

func (x *exchange) setFailure(text string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.failure = text
}

func (x *exchange) outcome() (route, failure string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.route, x.failure
}

// begin runs just before the header is sent. Only then is it known whether
// this is the connection's last answer.
func (x *exchange) begin(status int) {
	if x.status != 0 {
		return
	}
	x.status = status
	if x.server.closing.Load() && status != http.StatusSwitchingProtocols {
		x.closeAfterAnswer()
	}
	if x.refusesRestOfBody(status) {
		x.closeGently()
	}
}

// closeAfterAnswer leaves HTTP/2 alone, where net/http would send a GOAWAY that
// refuses the calls on their way.
func (x *exchange) closeAfterAnswer() {
	if x.request.ProtoMajor == 1 {
		x.Header().Set("Connection", "close")
	}
}

func (x *exchange) WriteHeader(status int) {
	if x.status != 0 { // net/http would warn too, but blame this method
		route, _ := x.outcome()
		x.server.Log.Warn("superfluous WriteHeader call",
			"route", route, "status", x.status, "ignored", status, "request_id", x.id)
		return
	}
	// Any other status is informational, or one that net/http panics at.
	if status == http.StatusSwitchingProtocols || status >= http.StatusOK && status <= 999 {
		x.begin(status)
	}
	x.ResponseWriter.WriteHeader(status)
}

func (x *exchange) Write(p []byte) (int, error) {
	x.begin(http.StatusOK)
	return x.ResponseWriter.Write(p)
}

func (x *exchange) WriteString(s string) (int, error) {
	x.begin(http.StatusOK)
	return io.WriteString(x.ResponseWriter, s)
}

// ReadFrom begins as net/http's does. Nothing is answered until r gives a byte,
// so a handler whose source fails at once can still send an error.
func (x *exchange) ReadFrom(r io.Reader) (int64, error) {
	sender, ok := x.ResponseWriter.(io.ReaderFrom)
	if !ok { // HTTP/2 has no sendfile
		return io.Copy(struct{ io.Writer }{x}, r)
	}
	const sniffLength = 512 // what http.DetectContentType looks at
	var head int64
	if x.status == 0 {
		var err error
		head, err = io.Copy(struct{ io.Writer }{x}, io.LimitReader(r, sniffLength))
		if err != nil || head < sniffLength {
			return head, err
		}
		x.Flush()
	}
	rest, err := sender.ReadFrom(r)
	return head + rest, err
}

func (x *exchange) Flush() { _ = x.FlushError() }

func (x *exchange) FlushError() error {
	x.begin(http.StatusOK)
	return x.controller().Flush()
}

func (x *exchange) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := x.controller().Hijack()
	if err == nil {
		x.hijacked = conn
		x.begin(http.StatusSwitchingProtocols)
	}
	return conn, buffered, err
}

func (x *exchange) SetReadDeadline(t time.Time) error  { return x.controller().SetReadDeadline(t) }
func (x *exchange) SetWriteDeadline(t time.Time) error { return x.controller().SetWriteDeadline(t) }
func (x *exchange) EnableFullDuplex() error            { return x.controller().EnableFullDuplex() }

// CloseNotify is for frameworks, such as gin, that take it for granted.
func (x *exchange) CloseNotify() <-chan bool {
	return x.ResponseWriter.(http.CloseNotifier).CloseNotify() //nolint:forcetypeassert,staticcheck // net/http's has it
}

// Unwrap is how http.ResponseController reaches whatever net/http adds.
func (x *exchange) Unwrap() http.ResponseWriter { return x.ResponseWriter }

func (x *exchange) controller() *http.ResponseController {
	return http.NewResponseController(x.ResponseWriter)
}
