package app_test

import (
	"bufio"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/lastcall/lastcall/services/api"
	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/supervisor"
)

func localSocket(t *testing.T) net.Listener {
	socket, err := api.Listen(t.Context(), "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { socket.Close() })
	return socket
}

// beginReadyz sends a probe but for its end, which finish sends.
func beginReadyz(t *testing.T, socket net.Listener) (finish func() (status int, last bool)) {
	conn, err := net.Dial("tcp", socket.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	_, _ = io.WriteString(conn, "GET /readyz HTTP/1.1\r\nHost: x\r\n")
	return func() (int, bool) {
		_, _ = io.WriteString(conn, "\r\n")
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		if err != nil {
			t.Error(err)
			return 0, false
		}
		defer response.Body.Close()
		return response.StatusCode, response.Close
	}
}

// runAside runs a program until stop, which returns its report.
func runAside(t *testing.T, a *app.App, launch app.Launch) (stop func() <-chan supervisor.Report) {
	ctx, cancel := context.WithCancel(t.Context())
	launch.Signals = make(chan os.Signal)
	report := make(chan supervisor.Report, 1)
	go func() { report <- a.Run(ctx, launch) }()
	return func() <-chan supervisor.Report {
		cancel()
		return report
	}
}

func TestAReplacedProcessStaysReadyAndSkipsTheDelay(t *testing.T) {
	t.Parallel()
	cfg := apptest.Servers(t)
	cfg.ShutdownDelay, cfg.APIShutdownTimeout = time.Hour, 5*time.Second
	var log strings.Builder
	a, err := app.New(cfg, slog.New(slog.NewTextHandler(&log, nil)), func(*app.App) error { return nil })
	if err != nil {
		t.Fatal(err)
	}
	ready, replaced := make(chan struct{}), make(chan struct{})
	launch := app.Launch{API: localSocket(t), Admin: localSocket(t), Ready: func() { close(ready) }}
	stop := runAside(t, a, launch.UnderAParent(replaced))
	<-ready
	var probes []func() (int, bool)
	for _, socket := range []net.Listener{launch.API, launch.Admin} {
		probes = append(probes, beginReadyz(t, socket))
		beginReadyz(t, socket)() // so the one before it has been accepted
	}
	beginReadyz(t, launch.API) // never finished, so the drain lasts until its timeout
	beginReadyz(t, launch.API)()
	awaitClosed := func(socket net.Listener) {
		apptest.Eventually(t, "the socket is closed", func() bool {
			return errors.Is(socket.(*net.TCPListener).SetDeadline(time.Time{}), net.ErrClosed)
		})
	}

	close(replaced)
	awaitClosed(launch.Admin)
	report := stop()
	awaitClosed(launch.API)
	for i, finish := range probes {
		if status, last := finish(); status != http.StatusOK || !last {
			t.Errorf("probe %d got %d, with Connection: close %v", i, status, last)
		}
	}
	if err := (<-report).Err; err != nil {
		t.Error(err)
	}
	if !regexp.MustCompile(`api="[a-z ]+ in [1-9]`).MatchString(log.String()) {
		t.Error("the report takes the delay off a drain that had none:\n", log.String())
	}
	if regexp.MustCompile(`left=\d+[hm]`).MatchString(log.String()) {
		t.Error("the time left has the delay in it:\n", log.String())
	}
}
