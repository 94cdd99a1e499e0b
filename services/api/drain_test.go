package api_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/gorilla/mux"

	"github.com/lastcall/lastcall/services/api"
	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/services/internal/httpserver"
)

const request = "GET /livez HTTP/1.1\r\nHost: x\r\n\r\n"

// answer reads one response, and reports whether it is the connection's last.
func answer(in *bufio.Reader) (last bool, err error) {
	response, err := http.ReadResponse(in, nil)
	if err != nil {
		return true, err
	}
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	return response.Close, err
}

func TestEveryRequestWrittenIsAnswered(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux can hold new connections off")
	}
	for range 10 {
		socket, err := api.Listen(t.Context(), "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		server := &api.Server{Listen: httpserver.Given(socket), Router: mux.NewRouter(), Builtin: mux.NewRouter(), Log: slog.New(slog.DiscardHandler)}
		serving, drain := context.WithCancel(t.Context())
		dialing, stopDialing := context.WithCancel(t.Context())
		var answered atomic.Int32
		var clients sync.WaitGroup
		for i := range 32 {
			clients.Go(func() {
				for {
					conn, err := new(net.Dialer).DialContext(dialing, "tcp", socket.Addr().String())
					if err != nil {
						return // nothing was written
					}
					for in, last := bufio.NewReader(conn), false; !last; last = last || i%2 == 0 { // half keep theirs alive
						fmt.Fprint(conn, request)
						if last, err = answer(in); err != nil {
							t.Error("dropped:", err)
						}
						if answered.Add(1) == 300 {
							drain()
						}
					}
					conn.Close()
				}
			})
		}
		if err := server.Run(serving, func() {}); err != nil {
			t.Error(err)
		}
		drain()
		stopDialing()
		clients.Wait()
	}
}

func dial(t *testing.T, a *apptest.App) (net.Conn, *bufio.Reader) {
	t.Helper()
	conn, err := net.Dial("tcp", strings.TrimPrefix(a.URL, "http://"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn, bufio.NewReader(conn)
}

func TestOnlySilenceIsCut(t *testing.T) {
	t.Parallel()
	a := apptest.Start(t, routes)
	_, silent := dial(t, a)
	old, oldIn := dial(t, a)
	fmt.Fprint(old, "POST /echo HTTP/1.1\r\nHost: x\r\nContent-Length: 2\r\n\r\n{}")
	if _, err := answer(oldIn); err != nil {
		t.Fatal(err)
	}
	fmt.Fprint(old, "\r\n") // no request has begun
	slow, slowIn := dial(t, a)
	fmt.Fprint(slow, request)
	if last, err := answer(slowIn); last || err != nil {
		t.Fatal(last, err)
	}
	fmt.Fprint(slow, request[:5])

	a.BeginDrain()
	if _, err := silent.ReadByte(); err != io.EOF {
		t.Error("the silent connection got", err)
	}
	time.Sleep(500 * time.Millisecond) // well past the second that the silent one had
	fmt.Fprint(slow, request[5:])
	if last, err := answer(slowIn); !last || err != nil {
		t.Errorf("the slow request: Connection: close %v, %v", last, err)
	}
	a.Drain()
	wantAll(t, "the log", a.Log(), "server shutdown completed gracefully")
}

func TestHeadersBegunBeforeTheDrainGetAllOfIt(t *testing.T) {
	t.Parallel()
	cfg := apptest.Servers(t)
	cfg.APIShutdownTimeout = time.Minute
	a := apptest.StartOn(t, cfg, routes)
	slow, in := dial(t, a)
	fmt.Fprint(slow, request[:5])
	a.BeginDrain()
	time.Sleep(10500 * time.Millisecond) // past the usual limit
	fmt.Fprint(slow, request[5:])
	if _, err := answer(in); err != nil {
		t.Error(err)
	}
}

func TestTheDelayFailsReadinessAndServesOn(t *testing.T) {
	t.Parallel()
	cfg := apptest.Servers(t)
	cfg.ShutdownDelay = 8 * time.Second
	a := apptest.StartOn(t, cfg, routes)
	a.BeginDrain()
	apptest.Eventually(t, "readiness fails", func() bool { status, _ := a.Do("GET /readyz", ""); return status == 503 })
	wantAll(t, "a new connection", send(t, "GET", a.URL+"/health", nil), "200 OK")
	wantAll(t, "the admin's probe", send(t, "GET", a.AdminURL+"/readyz", nil), "503")
}

func TestStreamsLearnOfTheDrainAndAreAwaited(t *testing.T) {
	t.Parallel()
	poolWasOpen := make(chan error, 1)
	a := apptest.Start(t, func(a *app.App) error {
		a.Router.HandleFunc("/events", func(w http.ResponseWriter, r *http.Request) {
			w.(http.Flusher).Flush()
			<-api.Draining(r.Context())
			fmt.Fprint(w, "data: goodbye ", r.Context().Err())
		})
		a.Router.HandleFunc("/socket", func(w http.ResponseWriter, r *http.Request) {
			socket, err := websocket.Accept(w, r, nil)
			if err != nil {
				t.Error(err)
				return
			}
			draining := api.Draining(r.Context())
			go func() { // the handler returns, and only the connection is left to wait for
				<-draining
				time.Sleep(1500 * time.Millisecond) // a stream may be silent
				poolWasOpen <- a.DB.Ping()
				socket.Close(websocket.StatusGoingAway, "restarting")
			}()
		})
		return nil
	})
	events, err := http.Get(a.URL + "/events")
	if err != nil {
		t.Fatal(err)
	}
	defer events.Body.Close()
	socket, _, err := websocket.Dial(t.Context(), a.URL+"/socket", nil) //nolint:bodyclose // it has none
	if err != nil {
		t.Fatal(err)
	}
	defer socket.CloseNow() //nolint:errcheck // closed already

	a.BeginDrain()
	if text, err := io.ReadAll(events.Body); err != nil || string(text) != "data: goodbye <nil>" {
		t.Errorf("%s, %v", text, err)
	}
	if _, _, err := socket.Read(t.Context()); websocket.CloseStatus(err) != websocket.StatusGoingAway {
		t.Error(err)
	}
	if err := <-poolWasOpen; err != nil {
		t.Error(err)
	}
}

func TestAtTheTimeoutRequestsAreCancelledAndCut(t *testing.T) {
	t.Parallel()
	cfg := apptest.Servers(t)
	cfg.APIShutdownTimeout = 200 * time.Millisecond
	began, got := make(chan struct{}), make(chan string)
	a := apptest.StartOn(t, cfg, func(a *app.App) error {
		a.Router.HandleFunc("/wait/{n}", func(_ http.ResponseWriter, r *http.Request) { close(began); <-r.Context().Done() })
		return nil
	})
	go func() { got <- send(t, "GET", a.URL+"/wait/1", nil) }()
	<-began
	if err := a.Drain().Err; err != nil {
		t.Error(err)
	}
	wantAll(t, "the client", <-got, "EOF", "!200 OK")
	wantAll(t, "the log", a.Log(), `server shutdown timed out cut="GET /wait/{n}"`, "0 finished, 1 cut", "!server stopped cleanly")
}
