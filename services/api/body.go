package api

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
)

// A body is a request's, and knows if a handler has given up on it midway.
type body struct {
	io.ReadCloser
	unfinished atomic.Bool
}

func (b *body) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.unfinished.Store(err == nil)
	return n, err
}

// watchBody gives r, the handler's copy of the request, the exchange's body.
func (x *exchange) watchBody(r *http.Request) {
	if r.ContentLength == 0 {
		return
	}
	x.body.ReadCloser = r.Body
	r.Body = &x.body
}

// refusesRestOfBody reports whether an answer with this status may be due to a
// handler's own http.MaxBytesReader, and would end the connection abruptly.
func (x *exchange) refusesRestOfBody(status int) bool {
	if status < http.StatusBadRequest || !x.body.unfinished.Load() {
		return false
	}
	return status == http.StatusRequestEntityTooLarge || x.request.Close || x.request.Header.Get("Expect") != ""
}

// closeGently has net/http linger before it closes the connection, or a client
// that is still sending would get a reset in place of the answer. The only way
// to ask is a MaxBytesReader that overflows, on net/http's own writer.
func (x *exchange) closeGently() {
	overflowing := http.MaxBytesReader(x.ResponseWriter, io.NopCloser(strings.NewReader("!")), 0)
	_, _ = io.Copy(io.Discard, overflowing)
}

// limitBody comes before the application's middleware, so w is the exchange.
func (s *Server) limitBody(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		x, _ := w.(*exchange)
		switch {
		case x.rpc: // only its handler knows whether it may be longer
			if r.ContentLength > s.MaxBodyBytes {
				r.ContentLength = -1 // a handler may trust it to be within the limit
			}
			r.Body = liftableBody{http.MaxBytesReader(x.ResponseWriter, r.Body, s.MaxBodyBytes), r.Body, &x.unlimited}
		case r.ContentLength > s.MaxBodyBytes:
			x.closeGently()
			tooLarge(w, s.MaxBodyBytes)
			return
		case r.ContentLength < 0:
			r.Body = http.MaxBytesReader(x.ResponseWriter, r.Body, s.MaxBodyBytes)
		}
		next.ServeHTTP(w, r)
	})
}

func tooLarge(w http.ResponseWriter, limit int64) {
	Error(w, http.StatusRequestEntityTooLarge, fmt.Sprintf("the body is larger than %d bytes", limit))
}

func timedOut(w http.ResponseWriter) {
	Error(w, http.StatusRequestTimeout, "the body did not arrive in time")
}
