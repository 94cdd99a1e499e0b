package api_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"github.com/lastcall/lastcall/services/api"
)

const (
	get     = "GET / HTTP/1.1\r\nHost: x\r\n\r\n"
	head    = "HEAD / HTTP/1.1\r\nHost: x\r\n\r\n"
	post    = "POST / HTTP/1.1\r\nHost: x\r\n"
	chunked = post + "Transfer-Encoding: chunked\r\n"
	expect  = post + "Expect: 100-continue\r\nContent-Length: 2\r\n\r\nhi"
)

type plainCase struct {
	name, request string
	handler       http.HandlerFunc
}

func echoBody(w http.ResponseWriter, r *http.Request) {
	text, err := io.ReadAll(r.Body)
	fmt.Fprintf(w, "%s %v, trailer %q", text, err, r.Trailer.Get("Sum"))
}

func copyFrom(source func() io.Reader) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if n, err := io.Copy(w, struct{ io.Reader }{source()}); err != nil && n == 0 {
			http.Error(w, err.Error(), http.StatusBadGateway)
		}
	}
}

func letters(n int) func() io.Reader {
	return func() io.Reader { return strings.NewReader(strings.Repeat("x", n)) }
}

func readAtMost(limit int64, status int) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		_, err := io.ReadAll(http.MaxBytesReader(w, r.Body, limit))
		http.Error(w, fmt.Sprint(err), status)
	}
}

func plainCases(file string) []plainCase {
	serveFile := func(w http.ResponseWriter, r *http.Request) { http.ServeFile(w, r, file) }
	nothing := func(http.ResponseWriter, *http.Request) {}
	return []plainCase{
		{"nothing", get, nothing},
		{"pipelined", get + get + head, echoBody},
		{"HTTP/1.0", "GET / HTTP/1.0\r\n\r\n", echoBody},
		{"HTTP/1.0 kept alive", strings.Repeat("GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n", 2), echoBody},
		{"OPTIONS *", "OPTIONS * HTTP/1.1\r\nHost: x\r\n\r\n", echoBody},
		{"unread body", post + "Content-Length: 2\r\n\r\nhi" + get, nothing},
		{"short body", post + "Content-Length: 9\r\n\r\nhi", echoBody},
		{"Expect, read", expect + get, echoBody},
		{"Expect, unread", expect + get, nothing},
		{"Expect, unknown", post + "Expect: more\r\n\r\n", echoBody},
		{"declared request trailer", chunked + "Trailer: Sum\r\n\r\n2\r\nhi\r\n0\r\nSum: 7\r\n\r\n", echoBody},
		{"undeclared request trailer", chunked + "\r\n2\r\nhi\r\n0\r\nSum: 7\r\n\r\n", echoBody},
		{"MaxBytesReader", post + "Content-Length: 5\r\n\r\nhello" + get, readAtMost(2, 413)},
		{"file", get, serveFile},
		{"file, HEAD", head, serveFile},
		{"file, range", "GET / HTTP/1.1\r\nHost: x\r\nRange: bytes=700-90000\r\n\r\n" + get, serveFile},
		{"copy nothing", get, copyFrom(letters(0))},
		{"copy 511", get, copyFrom(letters(511))},
		{"copy 512", get, copyFrom(letters(512))},
		{"copy 800", get, copyFrom(letters(800))},
		{"copy much", get, copyFrom(letters(100_000))},
		{"copy much, HEAD", head, copyFrom(letters(100_000))},
		{"copy fails at once", get, copyFrom(func() io.Reader { return iotest.ErrReader(errors.New("no")) })},
		{"trailers", get, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Trailer", "Sum")
			_, _ = io.WriteString(w, "<html>")
			w.Header().Set("Sum", "7")
			w.Header().Set(http.TrailerPrefix+"Late", "8")
		}},
		{"early hints", get, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Link", "</a.css>")
			w.WriteHeader(http.StatusEarlyHints)
			w.WriteHeader(http.StatusCreated)
		}},
		{"no content", get, func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusNoContent)
			w.WriteHeader(http.StatusTeapot)
			fmt.Fprint(w, "dropped")
		}},
		{"wrong length", get + get, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", "9")
			fmt.Fprint(w, "hi")
		}},
		{"abort", get, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }},
		{"panic midway", get, func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, "half")
			w.(http.Flusher).Flush()
			panic("late")
		}},
		{"hijack", get + "early", func(w http.ResponseWriter, _ *http.Request) {
			conn, buffered, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			rest, _ := io.ReadAll(buffered)
			_, isSocket := conn.(syscall.Conn)
			_, _, again := w.(http.Hijacker).Hijack()
			_, late := w.Write([]byte("late"))
			fmt.Fprintln(conn, string(rest), isSocket, again, late)
		}},
		{"full duplex", post + "Content-Length: 2\r\n\r\nhi", func(w http.ResponseWriter, r *http.Request) {
			control := http.NewResponseController(w)
			fmt.Fprint(w, control.EnableFullDuplex(), control.Flush())
			echoBody(w, r)
		}},
		{"write deadline", get, func(w http.ResponseWriter, _ *http.Request) {
			_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(-time.Second))
			fmt.Fprint(w, "never sent")
		}},
		{"the client leaves", get, func(w http.ResponseWriter, r *http.Request) {
			<-r.Context().Done()
			fmt.Fprint(w, context.Cause(r.Context()))
		}},
		{"the request", "GET /a%20b?c=d HTTP/1.1\r\nHost: x\r\n\r\n", func(w http.ResponseWriter, r *http.Request) {
			_, hasServer := r.Context().Value(http.ServerContextKey).(*http.Server)
			_, hasAddr := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
			fmt.Fprintln(w, r.Method, r.URL, r.RequestURI, r.Host, r.Header, r.Body == http.NoBody, hasServer, hasAddr)
		}},
		{"the writer", get, func(w http.ResponseWriter, _ *http.Request) {
			_, hasAll := w.(interface {
				http.Flusher
				http.Hijacker
				io.ReaderFrom
				io.StringWriter
				CloseNotify() <-chan bool
				FlushError() error
				EnableFullDuplex() error
				SetReadDeadline(time.Time) error
				SetWriteDeadline(time.Time) error
			})
			fmt.Fprint(w, hasAll)
		}},
	}
}

var changingHeader = regexp.MustCompile(`(Date|X-Request-Id): .*\r\n`)

// transcript is all that a server sends in answer to request.
func transcript(t *testing.T, addr, request string) string {
	conn := open(t, addr, request)
	defer conn.Close()
	_ = conn.CloseWrite()
	text, err := io.ReadAll(conn)
	if err != nil {
		t.Error(err)
	}
	return changingHeader.ReplaceAllString(string(text), "")
}

func TestAnswersAreThoseOfAPlainServerByteForByte(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(file, []byte(strings.Repeat("0123456789", 20_000)), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, c := range plainCases(file) {
		t.Run(c.name, func(t *testing.T) {
			plain := httptest.NewUnstartedServer(c.handler)
			plain.Config.ErrorLog = log.New(io.Discard, "", 0)
			plain.Start()
			defer plain.Close()
			ours := startBare(t, func(s *api.Server) { s.Router.PathPrefix("/").Handler(c.handler) })

			want := transcript(t, plain.Listener.Addr().String(), c.request)
			if got := transcript(t, ours.addr, c.request); got != want {
				t.Errorf("got\n%.600q\nwant\n%.600q", got, want)
			}
		})
	}
}

func TestTheLogHasTheStatusThatWasSent(t *testing.T) {
	t.Parallel()
	server := startBare(t, func(s *api.Server) {
		s.Router.Handle("/copy", copyFrom(func() io.Reader { return iotest.ErrReader(errors.New("no")) }))
		s.Router.HandleFunc("/invalid", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(1000) })
		s.Router.HandleFunc("/abort", func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
		s.Router.HandleFunc("/twice", func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusCreated)
			w.WriteHeader(http.StatusTeapot)
		})
	})
	for path, want := range map[string]string{"/copy": "502", "/invalid": "500", "/abort": "EOF", "/twice": "201"} {
		wantAll(t, path, ask(t, server.addr, "GET "+path), want)
	}
	wantAll(t, "the log", server.finalLog(), "/copy status=502", "/invalid status=500", "/abort status=500",
		"path=/twice status=201", `superfluous WriteHeader call" route=/twice`)
}

func TestAHandlersOwnLimitIsHeardByAClientThatIsStillSending(t *testing.T) {
	t.Parallel()
	server := startBare(t, func(s *api.Server) { s.Router.Handle("/", readAtMost(10, http.StatusBadRequest)) })
	for _, header := range []string{"Connection: close", "Expect: 100-continue"} {
		conn := open(t, server.addr, post+header+"\r\nContent-Length: 9000000\r\n\r\n"+strings.Repeat("x", 20_000))
		text, err := io.ReadAll(conn) // a server that closes with bytes unread resets the connection
		wantAll(t, header, fmt.Sprintf("%s, %v", text, err), "400 Bad Request", ", <nil>")
	}
}

// A sendfileSpy is a file that tells whether its descriptor was asked for.
type sendfileSpy struct {
	*os.File
	asked chan bool
}

func (f sendfileSpy) SyscallConn() (syscall.RawConn, error) {
	select {
	case f.asked <- true:
	default:
	}
	return f.File.SyscallConn()
}

func TestAFileGoesOutBySendfile(t *testing.T) {
	t.Parallel()
	file, err := os.Open("plain_test.go")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	spy := sendfileSpy{file, make(chan bool, 1)}
	server := startBare(t, func(s *api.Server) {
		s.Router.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
			http.ServeContent(w, r, "", time.Time{}, spy)
		})
	})
	wantAll(t, "the file", ask(t, server.addr, "GET /"), "200 OK", "this very text")
	receive(t, spy.asked)
}

func TestAHijackedConnectionThatIsDroppedGetsClosed(t *testing.T) {
	t.Parallel()
	server := startBare(t, func(s *api.Server) {
		s.Router.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { _, _, _ = w.(http.Hijacker).Hijack() })
	})
	conn := open(t, server.addr, get)
	for began := time.Now(); time.Since(began) < patience; runtime.GC() {
		_ = conn.SetReadDeadline(time.Now().Add(50 * time.Millisecond))
		if _, err := conn.Read(make([]byte, 1)); errors.Is(err, io.EOF) {
			wantAll(t, "the log", server.finalLog(), "server stopped cleanly")
			return
		}
	}
	t.Error("it is still open")
}
