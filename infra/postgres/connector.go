package postgres

import (
	"context"
	"database/sql/driver"
	"net"
	"sync"
	"time"

	"github.com/lib/pq"

	"github.com/lastcall/lastcall/infra/internal/sockets"
)

// cancelGrace is how long a server has to confirm that it cancelled a query.
const cancelGrace = 100 * time.Millisecond

// A connector makes connections that honour contexts. lib/pq's own ignore
// them in the handshake, and later only ask the server to cancel, which a
// frozen one never does.
type connector struct {
	settings pq.Config
	sockets  *sockets.Set
}

func (connector) Driver() driver.Driver { return &pq.Driver{} }

func (c connector) Connect(ctx context.Context) (driver.Conn, error) {
	inner, err := pq.NewConnectorConfig(c.settings)
	if err != nil {
		return nil, err
	}
	l := &line{sockets: c.sockets}
	inner.Dialer(dialFunc(l.dial))
	stop := context.AfterFunc(ctx, l.hangUp)
	conn, err := inner.Connect(ctx)
	if !stop() {
		l.hangUp()
		return nil, ctx.Err()
	}
	if err != nil {
		l.hangUp()
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.established = true
	if full, ok := conn.(fullConn); ok {
		return connection{full, l}, nil
	}
	return conn, nil
}

// fullConn is all that database/sql asks of lib/pq's connection.
type fullConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ConnPrepareContext
	driver.ExecerContext
	driver.QueryerContext
	driver.NamedValueChecker
	driver.Pinger
	driver.SessionResetter
	driver.Validator
}

type connection struct {
	fullConn
	line *line
}

// BeginTx watches ctx during the BEGIN, as lib/pq does only after it.
func (c connection) BeginTx(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	defer context.AfterFunc(ctx, c.line.hangUp)()
	return c.fullConn.BeginTx(ctx, opts)
}

// A line is the socket under one connection.
type line struct {
	sockets *sockets.Set

	mu          sync.Mutex
	socket      net.Conn
	established bool
}

func (l *line) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	l.mu.Lock()
	cancelling := l.established // lib/pq dials again for nothing else
	l.mu.Unlock()
	if cancelling {
		time.AfterFunc(cancelGrace, l.hangUp) // lib/pq drops the connection either way
	}
	socket, err := l.sockets.Dial(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	if cancelling {
		time.AfterFunc(10*cancelGrace, func() { _ = socket.Close() })
		return socket, nil
	}
	l.hangUp() // an earlier try, as with sslmode=prefer
	l.mu.Lock()
	defer l.mu.Unlock()
	l.socket = socket
	if ctx.Err() != nil {
		_ = socket.Close()
	}
	return socket, nil
}

func (l *line) hangUp() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.socket != nil {
		_ = l.socket.Close()
	}
}

// A dialFunc is a [pq.Dialer].
type dialFunc func(ctx context.Context, network, addr string) (net.Conn, error)

func (f dialFunc) DialContext(ctx context.Context, network, addr string) (net.Conn, error) {
	return f(ctx, network, addr)
}

func (f dialFunc) Dial(network, addr string) (net.Conn, error) {
	return f(context.Background(), network, addr)
}

func (f dialFunc) DialTimeout(network, addr string, _ time.Duration) (net.Conn, error) {
	return f.Dial(network, addr) // lib/pq prefers DialContext
}
