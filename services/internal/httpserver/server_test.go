package httpserver

import (
	"bufio"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const patience = time.Minute

func listen(t *testing.T, addr string) net.Listener {
	t.Helper()
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	socket, err := config.Listen(t.Context(), "tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { socket.Close() })
	return socket
}

// start serves 404 to every request.
func start(t *testing.T, socket net.Listener) *Server {
	server := New(t.Context(), socket, Options{Handler: http.NotFoundHandler(), Log: slog.New(slog.DiscardHandler)})
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve() })
	t.Cleanup(func() {
		server.Close()
		serving.Wait()
	})
	return server
}

func dial(t *testing.T, addr string) net.Conn {
	t.Helper()
	conn, err := net.DialTimeout("tcp", addr, patience)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(patience))
	return conn
}

func roundTrip(conn net.Conn) error {
	if _, err := io.WriteString(conn, "GET / HTTP/1.1\r\nHost: x\r\n\r\n"); err != nil {
		return err
	}
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

// A scarceListener has a descriptor for one connection at a time.
type scarceListener struct {
	net.Listener
	taken atomic.Bool
}

type scarceConn struct {
	net.Conn
	listener *scarceListener
	release  sync.Once
}

func (l *scarceListener) Accept() (net.Conn, error) {
	if l.taken.Swap(true) {
		return nil, &net.OpError{Op: "accept", Err: syscall.EMFILE}
	}
	conn, err := l.Listener.Accept()
	return &scarceConn{Conn: conn, listener: l}, err
}

func (c *scarceConn) Close() error {
	c.release.Do(func() { c.listener.taken.Store(false) })
	return c.Conn.Close()
}

func TestIdleConnectionsMakeWayWhenDescriptorsRunOut(t *testing.T) {
	t.Parallel()
	socket := &scarceListener{Listener: listen(t, "127.0.0.1:0")}
	start(t, socket)
	for range 2 {
		if err := roundTrip(dial(t, socket.Addr().String())); err != nil {
			t.Fatal(err)
		}
	}
}

// A deadlineSpy is a listener whose connections tell of their read deadlines.
type deadlineSpy struct {
	net.Listener
	deadlines chan time.Time
}

type spiedConn struct {
	net.Conn
	deadlines chan time.Time
}

func (l deadlineSpy) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return spiedConn{conn, l.deadlines}, err
}

func (c spiedConn) SetReadDeadline(t time.Time) error {
	c.deadlines <- t
	return c.Conn.SetReadDeadline(t)
}

// await returns once a deadline is set that leaves the wanted time.
func (l deadlineSpy) await(t *testing.T, what string, wanted func(left time.Duration) bool) {
	t.Helper()
	for giveUp := time.After(patience); ; {
		select {
		case deadline := <-l.deadlines:
			if wanted(time.Until(deadline)) {
				return
			}
		case <-giveUp:
			t.Fatal("the connection was not given", what)
		}
	}
}

func TestAnIdleConnectionOutlastsALoadBalancers(t *testing.T) {
	t.Parallel()
	socket := deadlineSpy{listen(t, "127.0.0.1:0"), make(chan time.Time, 100)}
	start(t, socket)
	if err := roundTrip(dial(t, socket.Addr().String())); err != nil {
		t.Fatal(err)
	}
	socket.await(t, "over 15 minutes", func(left time.Duration) bool { return left > 15*time.Minute })
}

func TestTheFirstBytesOfALaterRequestStartTheHeaderTimeout(t *testing.T) {
	t.Parallel()
	socket := deadlineSpy{listen(t, "127.0.0.1:0"), make(chan time.Time, 100)}
	start(t, socket)
	client := dial(t, socket.Addr().String())
	if err := roundTrip(client); err != nil {
		t.Fatal(err)
	}
	socket.await(t, "the idle timeout", func(left time.Duration) bool { return left > headerTimeout })
	if _, err := io.WriteString(client, "GE"); err != nil {
		t.Fatal(err)
	}
	socket.await(t, "the header timeout", func(left time.Duration) bool { return left > 0 && left <= headerTimeout })
}
