package api_test

import (
	"bufio"
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gorilla/mux"

	"github.com/lastcall/lastcall/services/api"
	"github.com/lastcall/lastcall/services/internal/httpserver"
	"github.com/lastcall/lastcall/supervisor"
)

// patience is how long a test waits for what must happen.
const patience = time.Minute

// A bareServer is the API by itself, with no Postgres or Redis.
type bareServer struct {
	addr  string
	drain func() // returns once the server has stopped

	mu  sync.Mutex
	log strings.Builder
}

func (b *bareServer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.log.Write(p)
}

// finalLog drains the server, and returns all that it logged.
func (b *bareServer) finalLog() string {
	b.drain()
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.log.String()
}

func startBare(t *testing.T, setup func(*api.Server)) *bareServer {
	t.Helper()
	socket, err := api.Listen(t.Context(), "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	b := &bareServer{addr: socket.Addr().String()}
	server := &api.Server{
		Listen: httpserver.Given(socket), Router: mux.NewRouter(), Builtin: mux.NewRouter(),
		MaxBodyBytes: 64 << 20, Log: slog.New(slog.NewTextHandler(b, nil)),
	}
	setup(server)

	ctx, stop := context.WithCancel(context.Background())
	tree := supervisor.Group(supervisor.Child{Name: "api", Service: server, StopTimeout: patience})
	var running sync.WaitGroup
	running.Go(func() {
		if err := tree.Run(ctx, func() {}); err != nil {
			t.Error(err)
		}
	})
	b.drain = func() {
		stop()
		running.Wait()
	}
	t.Cleanup(b.drain)
	return b
}

// open connects, and writes text.
func open(t *testing.T, addr, text string) *net.TCPConn {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(patience))
	if _, err := io.WriteString(conn, text); err != nil {
		t.Fatal(err)
	}
	return conn.(*net.TCPConn)
}

// ask sends a request exactly as it is spelled, such as "GET /a/../b", and
// returns the answer as text.
func ask(t *testing.T, addr, line string, headers ...string) string {
	t.Helper()
	lines := append([]string{line + " HTTP/1.1", "Host: x"}, headers...)
	conn := open(t, addr, strings.Join(lines, "\r\n")+"\r\n\r\n")
	defer conn.Close()
	return readAnswer(conn)
}

// readAnswer returns the next answer as text, or as much as came and the error.
func readAnswer(conn net.Conn) string {
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	var text strings.Builder
	if err := response.Write(&text); err != nil {
		text.WriteString(err.Error())
	}
	return text.String()
}

func receive[T any](t *testing.T, from <-chan T) T {
	t.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(patience):
		t.Fatal("gave up waiting")
		panic("unreachable")
	}
}

func splitWants(wants string) []string { return strings.Split(wants, "|") }
