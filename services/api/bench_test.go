package api_test

import (
	"bufio"
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"testing"

	"github.com/gorilla/mux"

	"github.com/lastcall/lastcall/services/api"
	"github.com/lastcall/lastcall/services/internal/httpserver"
)

// BenchmarkHTTP1 is one client's requests, one after the other, on one connection.
func BenchmarkHTTP1(b *testing.B) {
	socket, err := api.Listen(b.Context(), "127.0.0.1:0")
	if err != nil {
		b.Fatal(err)
	}
	server := &api.Server{
		Listen: httpserver.Given(socket), Router: mux.NewRouter(), Builtin: mux.NewRouter(),
		Log: slog.New(slog.DiscardHandler),
	}
	server.Router.HandleFunc("/livez", func(w http.ResponseWriter, _ *http.Request) { api.JSON(w, http.StatusOK, "alive") })
	ctx, stop := context.WithCancel(b.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = server.Run(ctx, func() {}) })
	defer running.Wait()
	defer stop()

	conn, err := net.Dial("tcp", socket.Addr().String())
	if err != nil {
		b.Fatal(err)
	}
	defer conn.Close()
	in := bufio.NewReader(conn)
	b.ReportAllocs()
	for b.Loop() {
		_, _ = io.WriteString(conn, request)
		if _, err := answer(in); err != nil {
			b.Fatal(err)
		}
	}
}
