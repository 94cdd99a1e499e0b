package api_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/lastcall/lastcall/services/api"
)

const (
	stall   = 2 * time.Second
	noBody  = post + "Content-Length: 10\r\n\r\n"
	tooMuch = 16 << 20 // for the kernel's buffers
)

func startImpatient(t *testing.T, handler http.HandlerFunc) string {
	return startBare(t, func(s *api.Server) {
		s.SetStallTimeout(stall)
		s.Router.Handle("/", handler)
	}).addr
}

// together runs the cases at once, whatever -parallel says, as they only wait.
func together[C any](t *testing.T, cases map[string]C, run func(*testing.T, C)) {
	var all sync.WaitGroup
	for name, c := range cases {
		all.Go(func() { t.Run(name, func(t *testing.T) { run(t, c) }) })
	}
	all.Wait()
}

func TestABodyThatStallsIsCut(t *testing.T) {
	t.Parallel()
	ignore := func(http.ResponseWriter, *http.Request) {}
	decode := func(w http.ResponseWriter, r *http.Request) { api.Decode(w, r, &struct{}{}) }
	type testCase struct {
		request string
		handler http.HandlerFunc
		want    string
	}
	together(t, map[string]testCase{
		"decoded":           {noBody, decode, "408 Request Timeout|Connection: close"},
		"partly sent":       {noBody + "{", decode, "408"},
		"on a second use":   {get + noBody, decode, "200 OK|408"},
		"chunked":           {chunked + "\r\n1\r\n{\r\n", decode, "408"},
		"in a chunk's size": {chunked + "\r\n1;" + strings.Repeat("x", 4093), decode, "408"}, // room for one byte more
		"in the trailer":    {chunked + "\r\n0\r\nSum: ", ignore, "200 OK"},
		"unread":            {noBody, ignore, "200 OK|Connection: close"},
		"never asked for":   {post + "Expect: 100-continue\r\nContent-Length: 10\r\n\r\n", ignore, "200 OK"},
		"no handler":        {"OPTIONS * HTTP/1.1\r\nHost: x\r\nContent-Length: 10\r\n\r\n", ignore, "200 OK"},
		"after a panic":     {noBody, func(http.ResponseWriter, *http.Request) { panic("no") }, "500"},
		"given to Fail": {noBody, func(w http.ResponseWriter, r *http.Request) {
			_, err := io.ReadAll(r.Body)
			api.Fail(w, r, fmt.Errorf("read the upload: %w", err))
		}, "408"},
		"full duplex": {noBody, func(w http.ResponseWriter, _ *http.Request) {
			_ = http.NewResponseController(w).EnableFullDuplex()
		}, "200 OK"},
		"a deadline, then none": {noBody, func(w http.ResponseWriter, r *http.Request) {
			control := http.NewResponseController(w)
			_ = control.SetReadDeadline(time.Now().Add(time.Hour))
			defer time.AfterFunc(stall/10, func() { _ = control.SetReadDeadline(time.Time{}) }).Stop()
			decode(w, r)
		}, "408"},
	}, func(t *testing.T, c testCase) {
		text, err := io.ReadAll(open(t, startImpatient(t, c.handler), c.request))
		if err != nil {
			t.Error("the connection was not closed:", err)
		}
		wantAll(t, "the answer", string(text), splitWants(c.want)...)
	})
}

// senders are the ways to send content.
func senders(t *testing.T, content []byte) map[string]func(http.ResponseWriter) error {
	path := filepath.Join(t.TempDir(), "content")
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	fromFile := func(wrap func(*os.File) io.Reader) func(http.ResponseWriter) error {
		return func(w http.ResponseWriter) error {
			file, err := os.Open(path)
			if err != nil {
				return err
			}
			defer file.Close()
			w.Header().Set("Content-Length", fmt.Sprint(len(content)))
			_, err = io.CopyN(w, wrap(file), int64(len(content)))
			return err
		}
	}
	return map[string]func(http.ResponseWriter) error{
		"one Write": func(w http.ResponseWriter) error {
			_, err := w.Write(content)
			return err
		},
		"sendfile":         fromFile(func(f *os.File) io.Reader { return f }),
		"sendfile refused": fromFile(func(f *os.File) io.Reader { return noSendfile{f} }),
		"a reader":         fromFile(func(f *os.File) io.Reader { return struct{ io.Reader }{f} }),
	}
}

type noSendfile struct{ *os.File }

func (noSendfile) SyscallConn() (syscall.RawConn, error) { return nil, errors.ErrUnsupported }

func TestAClientThatStopsReadingIsCut(t *testing.T) {
	t.Parallel()
	together(t, senders(t, make([]byte, tooMuch)), func(t *testing.T, send func(http.ResponseWriter) error) {
		result := make(chan error, 1)
		conn := open(t, startImpatient(t, func(w http.ResponseWriter, r *http.Request) {
			err := send(w)
			<-r.Context().Done()
			result <- err
		}), get)
		if err := receive(t, result); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Error("the handler got", err)
		}
		if _, err := io.Copy(io.Discard, conn); !errors.Is(err, syscall.ECONNRESET) {
			t.Error("the client got", err)
		}
	})
}

func TestASlowReaderGetsEverything(t *testing.T) {
	t.Parallel()
	content := make([]byte, tooMuch)
	rand.Read(content)
	together(t, senders(t, content), func(t *testing.T, send func(http.ResponseWriter) error) {
		got := bytes.NewBuffer(make([]byte, 0, tooMuch+4096)) // to grow it would be a pause
		conn := open(t, startImpatient(t, func(w http.ResponseWriter, _ *http.Request) {
			if err := send(w); err != nil {
				t.Error(err)
			}
		}), "GET / HTTP/1.0\r\n\r\n")
		for range 25 { // too slowly for the kernel to wake the writer in time
			_, _ = io.CopyN(got, conn, 64<<10)
			time.Sleep(stall / 10)
		}
		if _, err := got.ReadFrom(conn); err != nil || !bytes.HasSuffix(got.Bytes(), content) {
			t.Errorf("got %d bytes that are not the content, and %v", got.Len(), err)
		}
	})
}

func TestWhatIsOnlySlowOrQuietIsNotCut(t *testing.T) {
	t.Parallel()
	const long = 2 * stall
	quiet := func(w http.ResponseWriter, r *http.Request) {
		w.(http.Flusher).Flush() // where net/http discards the body
		time.Sleep(long)
		fmt.Fprint(w, "context ", r.Context().Err())
	}
	type testCase struct {
		request string
		handler http.HandlerFunc
		pause   time.Duration // before each byte of rest
		rest    string
		want    string
	}
	together(t, map[string]testCase{
		"a slow upload":          {noBody, echoBody, long / 10, "0123456789", "0123456789 <nil>"},
		"a quiet stream":         {get, quiet, 0, "", "context <nil>"},
		"one with a body unread": {noBody, quiet, time.Millisecond, "0123456789", "context <nil>"},
		"a handler that reads late": {noBody, func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(long)
			echoBody(w, r)
		}, time.Millisecond, "0123456789", "0123456789 <nil>"},
		"a longer read deadline": {noBody + "012345678", func(w http.ResponseWriter, r *http.Request) {
			_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(time.Hour))
			echoBody(w, r)
		}, long, "9", "0123456789 <nil>"},
		"a hijacked connection": {get, func(w http.ResponseWriter, _ *http.Request) {
			conn, _, _ := w.(http.Hijacker).Hijack()
			defer conn.Close()
			_, err := conn.Read(make([]byte, 9))
			fmt.Fprint(conn, "HTTP/1.0 200 OK\r\n\r\nread ", err)
		}, long, "!", "read <nil>"},
	}, func(t *testing.T, c testCase) {
		conn := open(t, startImpatient(t, c.handler), c.request)
		for _, b := range []byte(c.rest) {
			time.Sleep(c.pause)
			_, _ = conn.Write([]byte{b})
		}
		wantAll(t, "the answer", readAnswer(conn), c.want)
	})
}

func TestAnIdleConnectionIsNoStall(t *testing.T) {
	t.Parallel()
	conn := open(t, startImpatient(t, echoBody), get)
	wantAll(t, "the first answer", readAnswer(conn), "200 OK")
	time.Sleep(2 * stall)
	fmt.Fprint(conn, get)
	wantAll(t, "the second answer", readAnswer(conn), "200 OK")
}

func TestAReaderMayPauseWhereTheHandlerSaysSo(t *testing.T) {
	t.Parallel()
	together(t, map[string]func(http.ResponseWriter) io.Writer{
		"a longer write deadline": func(w http.ResponseWriter) io.Writer {
			_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(time.Hour))
			return w
		},
		"a hijacked connection": func(w http.ResponseWriter) io.Writer {
			conn, _, _ := w.(http.Hijacker).Hijack()
			return conn
		},
	}, func(t *testing.T, writer func(http.ResponseWriter) io.Writer) {
		conn := open(t, startImpatient(t, func(w http.ResponseWriter, _ *http.Request) {
			out := writer(w)
			_, _ = out.Write(make([]byte, tooMuch))
			if hijacked, ok := out.(io.Closer); ok {
				hijacked.Close()
			}
		}), "GET / HTTP/1.0\r\n\r\n")
		time.Sleep(5 * stall / 2)
		if n, err := io.Copy(io.Discard, conn); n < tooMuch || err != nil {
			t.Errorf("got %d bytes and %v", n, err)
		}
	})
}

func TestAHandlersShorterDeadlinesHold(t *testing.T) {
	t.Parallel()
	results := make(chan error, 2)
	server := startBare(t, func(s *api.Server) {
		s.SetStallTimeout(time.Hour)
		s.Router.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
			control := http.NewResponseController(w)
			_ = control.SetReadDeadline(time.Now().Add(50 * time.Millisecond))
			_, err := io.ReadAll(r.Body)
			results <- err
			_ = control.SetWriteDeadline(time.Now().Add(50 * time.Millisecond))
			_, err = w.Write(make([]byte, tooMuch))
			results <- err
		})
	})
	open(t, server.addr, noBody)
	for _, what := range []string{"read", "write"} {
		if err := receive(t, results); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("the %s gave %v", what, err)
		}
	}
}
