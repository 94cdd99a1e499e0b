package postgres

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lastcall/lastcall/infra/internal/sockets"
)

// cancelGrace is how long a server has to confirm that it cancelled a query.
const cancelGrace = 100 * time.Millisecond

// A request to cancel has a socket of its own, which is left for the server to close.
// PgBouncer 1.18 dies if a client hangs up on one that it is still passing on.
const (
	cancelPatience        = 15 * time.Second
	cancelPatienceAtClose = 400 * time.Millisecond
)

// A line is the socket under one connection, and that connection's
// [github.com/lib/pq.Dialer]. lib/pq ignores contexts in the handshake, and
// later only asks the server to cancel, which a frozen one never does. To hang
// up ends any wait.
type line struct {
	sockets *sockets.Set
	cancels *sockets.Set
	dialer  *net.Dialer
	muted   atomic.Bool // what is written is not sent

	mu          sync.Mutex
	socket      net.Conn // fixed once established
	established bool
}

func (l *line) DialContext(ctx context.Context, network, addr string) (net.Conn, error) {
	l.mu.Lock()
	cancelling := l.established // lib/pq dials again for nothing else
	l.mu.Unlock()
	if cancelling {
		return l.dialToCancel(ctx, network, addr)
	}
	socket, err := l.sockets.DialWith(ctx, l.dialer, network, addr)
	if err != nil {
		return nil, err
	}
	l.hangUp() // an earlier try, as with sslmode=prefer
	l.mu.Lock()
	defer l.mu.Unlock()
	l.socket = socket
	if ctx.Err() != nil {
		_ = socket.Close()
	}
	return mutable{socket, &l.muted}, nil
}

func (l *line) dialToCancel(ctx context.Context, network, addr string) (net.Conn, error) {
	time.AfterFunc(cancelGrace, l.hangUp) // lib/pq drops the connection either way
	socket, err := l.cancels.DialWith(ctx, l.dialer, network, addr)
	if err != nil {
		return nil, err
	}
	_ = socket.SetDeadline(time.Now().Add(cancelPatience)) // it fails only on a closed socket
	return socket, nil
}

type mutable struct {
	net.Conn
	muted *atomic.Bool
}

func (m mutable) Write(p []byte) (int, error) {
	if m.muted.Load() {
		return len(p), nil
	}
	return m.Conn.Write(p)
}

func (l *line) Dial(network, addr string) (net.Conn, error) {
	return l.DialContext(context.Background(), network, addr)
}

func (l *line) DialTimeout(network, addr string, _ time.Duration) (net.Conn, error) {
	return l.Dial(network, addr) // lib/pq prefers DialContext
}

func (l *line) establish() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.established = true
}

func (l *line) hangUp() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.socket != nil {
		_ = l.socket.Close()
	}
}

// during runs call, and hangs up if ctx ends first.
func (l *line) during(ctx context.Context, call func() error) error {
	stop := context.AfterFunc(ctx, l.hangUp)
	err := call()
	if !stop() {
		return ctx.Err()
	}
	return err
}
