package api_test

import (
	"bytes"
	"context"
	"log/slog"
	"net/http"
	"testing"
	"time"

	"github.com/lastcall/lastcall/services/api"
	"github.com/lastcall/lastcall/services/internal/httpserver"
	"github.com/lastcall/lastcall/supervisor"
)

type writerFunc func(p []byte)

func (f writerFunc) Write(p []byte) (int, error) {
	f(p)
	return len(p), nil
}

func TestLateWordOfASuccessorEndsTheDelay(t *testing.T) {
	t.Parallel()
	socket, err := api.Listen(t.Context(), "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	replaced := make(chan struct{})
	onDelay := writerFunc(func(line []byte) {
		if bytes.Contains(line, []byte("delay=")) {
			close(replaced)
		}
	})
	server := &api.Server{
		Listen: httpserver.Given(socket), Handler: http.NotFoundHandler(), Replaced: replaced,
		Delay: time.Hour, Timeout: patience, Log: slog.New(slog.NewTextHandler(onDelay, nil)),
	}
	ctx, stop := context.WithCancel(t.Context())
	tree := supervisor.Group(supervisor.Child{Name: "api", Service: server, StopTimeout: patience})
	began := time.Now()
	if err := tree.Run(ctx, stop); err != nil || time.Since(began) >= patience {
		t.Error("it waited on:", err)
	}
}
