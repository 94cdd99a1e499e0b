package admin

import (
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lastcall/lastcall/services/api"
	"github.com/lastcall/lastcall/services/internal/httpserver"
	"github.com/lastcall/lastcall/services/internal/probes"
)

func TestABodyThatNeverComesIsCut(t *testing.T) {
	socket, err := api.Listen(t.Context(), "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := &Server{
		Listen: httpserver.Given(socket), Livez: new(probes.Probes).Livez, Readyz: http.NotFound, Health: http.NotFound,
		Metrics: &Metrics{}, Log: slog.New(slog.DiscardHandler),
		stallTimeout: 100 * time.Millisecond,
	}
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		if err := server.Run(t.Context(), func() {}); err != nil {
			t.Error(err)
		}
	})

	conn, err := net.Dial("tcp", socket.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(20 * time.Second))
	_, _ = io.WriteString(conn, "GET /livez HTTP/1.1\r\nHost: x\r\nContent-Length: 10\r\n\r\n")
	if answer, err := io.ReadAll(conn); err != nil || !strings.Contains(string(answer), "alive") {
		t.Errorf("got %q and %v", answer, err)
	}
}
