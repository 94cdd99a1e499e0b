package api_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/lastcall/lastcall/services/api"
)

// postHTTP2 returns the answer as text, with its trailers, or the error.
func postHTTP2(t *testing.T, url, contentType string, body io.Reader) string {
	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetUnencryptedHTTP2(true)
	t.Cleanup(transport.CloseIdleConnections)
	response, err := (&http.Client{Transport: transport, Timeout: patience}).Post(url, contentType, body)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return fmt.Sprint(response.Proto, " ", response.Status, " ", response.Header, string(text), response.Trailer, err)
}

func countBody(w http.ResponseWriter, r *http.Request) {
	n, err := io.Copy(io.Discard, r.Body)
	fmt.Fprint(w, "read ", n, " ", err)
}

func TestHandlersOverHTTP2(t *testing.T) {
	t.Parallel()
	type testCase struct {
		handler http.HandlerFunc
		want    string
	}
	together(t, map[string]testCase{
		"small": {countBody, "HTTP/2.0 200|Content-Length|X-Request-Id|read 4 <nil>"},
		"copy and trailer": {func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.CopyN(w, strings.NewReader(strings.Repeat("x", 100<<10)+"end"), 100<<10+3)
			w.Header().Set(http.TrailerPrefix+"Sum", "7")
		}, "xend|Sum:[7]"},
		"hijack": {func(w http.ResponseWriter, _ *http.Request) {
			_, _, err := http.NewResponseController(w).Hijack()
			fmt.Fprint(w, err)
		}, "not supported"},
		"panic": {func(http.ResponseWriter, *http.Request) { panic("no") }, "500|internal error"},
		"panic midway": {func(w http.ResponseWriter, _ *http.Request) {
			w.(http.Flusher).Flush()
			panic("no")
		}, "INTERNAL_ERROR"},
	}, func(t *testing.T, c testCase) {
		answer := postHTTP2(t, "http://"+startImpatient(t, c.handler), "text/plain", strings.NewReader("body"))
		wantAll(t, "the answer", answer, splitWants(c.want)...)
	})
}

// likeGRPC has the methods by which a *grpc.Server is known. The real one is tested in test/.
type likeGRPC struct{ http.HandlerFunc }

func (likeGRPC) Serve(net.Listener) error { return nil }
func (likeGRPC) GracefulStop()            {}

func TestOnlyAnRPCHandlerIsFreeOfTheLimitsOnABody(t *testing.T) {
	t.Parallel()
	start := func(change func(*api.Server)) string {
		return "http://" + startBare(t, func(s *api.Server) {
			s.MaxBodyBytes = 10
			s.SetStallTimeout(stall)
			change(s)
		}).addr
	}
	marked := api.RPC(http.HandlerFunc(countBody))
	routes := start(func(s *api.Server) {
		s.Router.PathPrefix("/a.Marked/").Handler(marked)
		s.Router.PathPrefix("/a.Grpc/").Handler(likeGRPC{countBody})
		s.Router.HandleFunc("/v1.0/upload", countBody)
		s.Router.PathPrefix("/").HandlerFunc(countBody)
	})
	middleware := start(func(s *api.Server) {
		s.Router.PathPrefix("/").Handler(marked)
		s.Middleware = append(s.Middleware, func(http.Handler) http.Handler { return http.HandlerFunc(countBody) })
	})
	grpcListener := start(func(s *api.Server) { s.Handler = likeGRPC{countBody} })
	plainListener := start(func(s *api.Server) { s.Handler = http.HandlerFunc(countBody) })

	type testCase struct{ url, contentType, ifLarge, ifQuiet string }
	const free, quiet, limited, stalled = "read 100 <nil>", "read 0 <nil>", "too large", "stalled"
	together(t, map[string]testCase{
		"gRPC":             {routes + "/a.Marked/Method", "application/grpc+proto", free, quiet},
		"Connect":          {routes + "/a.Marked/Method", "application/connect+json", free, quiet},
		"a gRPC route":     {routes + "/a.Grpc/Method", "application/grpc", free, quiet},
		"a gRPC listener":  {grpcListener + "/a.Service/Method", "application/grpc", free, quiet},
		"Connect's unary":  {routes + "/a.Marked/Method", "application/json", "large", stalled},
		"a plain route":    {routes + "/v1.0/upload", "application/grpc", limited, stalled},
		"a catch-all":      {routes + "/a.Service/Method", "application/grpc", limited, stalled},
		"middleware":       {middleware + "/a.Service/Method", "application/grpc", limited, stalled},
		"a plain listener": {plainListener + "/a.Service/Method", "application/grpc", limited, stalled},
	}, func(t *testing.T, c testCase) {
		large := strings.Repeat(" ", 100)
		wantAll(t, "a large body", postHTTP2(t, c.url, c.contentType, strings.NewReader(large)), c.ifLarge)
		unsized := io.MultiReader(strings.NewReader(large))
		wantAll(t, "one of no stated length", postHTTP2(t, c.url, c.contentType, unsized), c.ifLarge)
		body, sender := io.Pipe()
		time.AfterFunc(2*stall, func() { sender.Close() })
		wantAll(t, "a quiet body", postHTTP2(t, c.url, c.contentType, body), c.ifQuiet)
	})
}

func TestThePrefaceOfHTTP2ReachesNoMiddleware(t *testing.T) {
	t.Parallel()
	server := startBare(t, func(s *api.Server) {
		s.Middleware = append(s.Middleware, func(http.Handler) http.Handler { return http.HandlerFunc(countBody) })
	})
	conn := open(t, server.addr, request)
	wantAll(t, "the first answer", readAnswer(conn), "200 OK")
	fmt.Fprint(conn, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
	wantAll(t, "the second", readAnswer(conn), "400 Bad Request")
}
