package api

import (
	"bufio"
	"io"
	"net"
	"net/http"

	"github.com/lastcall/lastcall/services/internal/inflight"
)

// An exchange is one request and its answer. It is the handler's writer, and
// can do all that net/http's can over HTTP/1, the only protocol served here.
type exchange struct {
	http.ResponseWriter
	server *Server
	item   *inflight.Item
	route  string // its template, once matched
	status int    // zero until the header is written
	err    error  // what Fail kept from the client
}

type exchangeKey struct{}

// begin runs just before the header is sent. Only then is it known whether
// this is the connection's last answer.
func (x *exchange) begin(status int) {
	if x.status != 0 || status < http.StatusOK && status != http.StatusSwitchingProtocols {
		return
	}
	x.status = status
	if x.server.closing.Load() && status != http.StatusSwitchingProtocols {
		x.Header().Set("Connection", "close")
	}
}

func (x *exchange) WriteHeader(status int) {
	x.begin(status)
	x.ResponseWriter.WriteHeader(status)
}

func (x *exchange) Write(p []byte) (int, error) {
	x.begin(http.StatusOK)
	return x.ResponseWriter.Write(p)
}

func (x *exchange) ReadFrom(r io.Reader) (int64, error) {
	x.begin(http.StatusOK)
	return io.Copy(x.ResponseWriter, r)
}

func (x *exchange) Flush() { _ = x.FlushError() }

func (x *exchange) FlushError() error {
	x.begin(http.StatusOK)
	return http.NewResponseController(x.ResponseWriter).Flush()
}

func (x *exchange) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	x.begin(http.StatusSwitchingProtocols)
	return http.NewResponseController(x.ResponseWriter).Hijack()
}

// CloseNotify is for frameworks, such as gin, that take it for granted.
func (x *exchange) CloseNotify() <-chan bool {
	return x.ResponseWriter.(http.CloseNotifier).CloseNotify() //nolint:forcetypeassert,staticcheck // net/http's has it
}

// Unwrap is how http.ResponseController reaches the rest.
func (x *exchange) Unwrap() http.ResponseWriter { return x.ResponseWriter }
