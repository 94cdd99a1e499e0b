package api_test

import (
	"errors"
	"net/http"
	"net/url"
	"runtime"
	"testing"
	"time"

	"github.com/lib/pq"

	"github.com/lastcall/lastcall/services/api"
)

// A bomb panics with another one, which is more than fmt survives.
type bomb struct{}

func (bomb) Error() string                { panic(bomb{}) }
func (bomb) MarshalJSON() ([]byte, error) { panic(bomb{}) }
func (*bomb) UnmarshalJSON([]byte) error  { panic(bomb{}) }

type badStringer struct{}

func (badStringer) String() string { panic("no text") }

type loop struct{}

func (loop) Error() string { return "again" }
func (loop) Unwrap() error { return loop{} }

type exitingError struct{}

func (exitingError) Error() string {
	runtime.Goexit()
	return ""
}

func TestNoValueOfAHandlerGetsPastTheDrain(t *testing.T) {
	t.Parallel()
	fails := func(err error) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) { api.Fail(w, r, err) }
	}
	panics := func(value any) http.HandlerFunc {
		return func(http.ResponseWriter, *http.Request) { panic(value) }
	}
	exits := func(http.ResponseWriter, *http.Request) { runtime.Goexit() }
	encodes := func(w http.ResponseWriter, _ *http.Request) { api.JSON(w, http.StatusOK, bomb{}) }
	decodes := func(w http.ResponseWriter, r *http.Request) { api.Decode(w, r, &bomb{}) }
	const answered = `500 Internal|{"error":"internal error"}`
	for name, c := range map[string]struct {
		handler        http.HandlerFunc
		answer, logged string
	}{
		"nil":             {fails(nil), answered, "<nil>"},
		"nil *url.Error":  {fails((*url.Error)(nil)), answered, "a nil *url.Error"},
		"nil *pq.Error":   {fails((*pq.Error)(nil)), answered, "a nil *pq.Error"},
		"no text":         {fails(errors.New("")), answered, "with no text"},
		"Error panics":    {fails(bomb{}), answered, "bomb that cannot be printed"},
		"wraps itself":    {fails(loop{}), answered, "wraps itself"},
		"Error exits":     {fails(exitingError{}), answered, "runtime.Goexit"},
		"panic, Error":    {panics(bomb{}), answered, "panic: a api_test.bomb"},
		"panic, String":   {panics(badStringer{}), answered, "no text"},
		"panic, exits":    {panics(exitingError{}), "EOF", "status=500"},
		"panic, a slice":  {panics([]int{7}), answered, "panic: [7]"},
		"panic, with nil": {panics(nil), answered, "nil argument"},
		"Goexit":          {exits, answered, "runtime.Goexit"},
		"MarshalJSON":     {encodes, answered, "bomb"},
		"UnmarshalJSON":   {decodes, answered, "bomb"},
		"panic, hijacked": {func(w http.ResponseWriter, _ *http.Request) {
			conn, _, _ := w.(http.Hijacker).Hijack()
			t.Cleanup(func() { conn.Close() }) // which keeps it from the collector
			panic("mine now")
		}, "EOF", "mine now"},
	} {
		t.Run(name, func(t *testing.T) {
			server := startBare(t, func(s *api.Server) { s.Router.Handle("/", c.handler) })
			conn := open(t, server.addr, post+"Content-Length: 2\r\n\r\n{}")
			wantAll(t, "the answer", readAnswer(conn), splitWants(c.answer)...)
			conn.Close()
			wantAll(t, "the log", server.finalLog(), c.logged, "!status=200", "server stopped cleanly")
		})
	}
}

func TestAPanicKeepsTheHeadersOfPolicyAndNoOthers(t *testing.T) {
	t.Parallel()
	server := startBare(t, func(s *api.Server) {
		s.CORSOrigins = []string{"https://a.example"}
		s.Router.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Strict-Transport-Security", "max-age=9")
			w.Header().Set("Referrer-Policy", "no-referrer")
			w.Header().Set("Permissions-Policy", "camera=()")
			w.Header().Set("Cache-Control", "max-age=9")
			w.Header().Set("Content-Encoding", "gzip")
			w.Header().Set("Set-Cookie", "session=1")
			panic("no")
		})
	})
	wantAll(t, "the answer", ask(t, server.addr, "GET /", "Origin: https://a.example", "X-Request-Id: mine"),
		"500", "Access-Control-Allow-Origin: https://a.example", "Access-Control-Expose-Headers", "Vary: Origin",
		"X-Request-Id: mine", "Strict-Transport-Security", "Referrer-Policy", "Permissions-Policy",
		"!Cache-Control", "!gzip", "!Set-Cookie")
}

// This one is for the race detector.
func TestAHandlerMayFailAfterItsTimeout(t *testing.T) {
	t.Parallel()
	failed := make(chan struct{})
	server := startBare(t, func(s *api.Server) {
		s.Middleware = append(s.Middleware, func(next http.Handler) http.Handler {
			return http.TimeoutHandler(next, time.Millisecond, "too slow")
		})
		s.Router.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
			<-r.Context().Done()
			api.Fail(w, r, r.Context().Err())
			close(failed)
		})
	})
	wantAll(t, "the answer", ask(t, server.addr, "GET /"), "503")
	receive(t, failed)
}
