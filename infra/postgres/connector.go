package postgres

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"slices"
	"time"

	"github.com/lib/pq"

	"github.com/lastcall/lastcall/infra/internal/sockets"
)

// headStart is how long a host has before the next is tried beside it. A dead
// host's connect_timeout would outlast the deadline of most calls.
const headStart = 300 * time.Millisecond

// A connector makes the connections of one pool.
type connector struct {
	settings
	sockets *sockets.Set
	cancels *sockets.Set // those of requests to cancel a query
	alarms  *alarms

	own              bool // for lastcall's statements; see ownSettings
	binaryParameters bool // whatever the settings say
}

func (connector) Driver() driver.Driver { return &pq.Driver{} }

func (c connector) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.connect(ctx)
	if err != nil {
		return nil, err
	}
	return conn, nil
}

// connect returns a connection to a host that takes writes. If none does, one
// that can read is better than nothing, and is soon replaced.
func (c connector) connect(ctx context.Context) (*connection, error) {
	conns, err := c.tryHosts(ctx)
	if len(conns) == 0 {
		return nil, err
	}
	best := max(0, slices.IndexFunc(conns, func(conn *connection) bool { return !conn.readOnly }))
	for i, conn := range conns {
		if i != best {
			_ = conn.Close()
		}
	}
	if conns[best].readOnly && c.writableOnly {
		_ = conns[best].Close()
		return nil, errors.Join(errReadOnly, err)
	}
	return conns[best], nil
}

// tryHosts tries the hosts in turn until one takes writes. It returns all the
// connections that it made, and why it made no others.
func (c connector) tryHosts(ctx context.Context) ([]*connection, error) {
	waiting := slices.Clone(c.hosts)
	if c.shuffle {
		rand.Shuffle(len(waiting), func(i, j int) { waiting[i], waiting[j] = waiting[j], waiting[i] })
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()

	type attempt struct {
		host pq.Config
		conn *connection
		err  error
	}
	attempts := make(chan attempt)
	var conns []*connection
	var failures []error
	for running := 0; running > 0 || len(waiting) > 0; {
		var next <-chan time.Time
		if len(waiting) > 0 {
			host := waiting[0]
			waiting = waiting[1:]
			running++
			next = time.After(headStart)
			go func() {
				conn, err := c.connectTo(ctx, host)
				attempts <- attempt{host, conn, err}
			}()
		}
		select {
		case <-next:
		case a := <-attempts:
			running--
			if a.err != nil {
				failures = append(failures, fmt.Errorf("%s: %w", address(a.host), a.err))
				continue
			}
			conns = append(conns, a.conn)
			if a.conn.readOnly {
				waiting = append(waiting, otherAddresses(ctx, a.host, a.conn.line.socket)...)
			} else {
				waiting = nil
				stop()
			}
		}
	}
	if len(c.hosts) == 1 && len(conns) == 0 {
		return nil, errors.Unwrap(failures[0]) // callers assert its type
	}
	return conns, errors.Join(failures...)
}

// otherAddresses returns a copy of host for each address of its name but the
// one that socket reached. One name may stand for a primary and its standbys.
func otherAddresses(ctx context.Context, host pq.Config, socket net.Conn) []pq.Config {
	reached, isTCP := socket.RemoteAddr().(*net.TCPAddr)
	if !isTCP || host.Hostaddr.IsValid() {
		return nil
	}
	addresses, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", host.Host) // if it fails, there are no others
	var others []pq.Config
	for _, address := range addresses {
		host.Hostaddr = address.Unmap()
		if host.Hostaddr != reached.AddrPort().Addr().Unmap() {
			others = append(others, host)
		}
	}
	return others
}

// connectTo asks for lastcall's own settings at start-up, but only if the
// role's defaults are in the way: a pooler refuses or ignores the request. Then
// the connection applies them to each transaction instead.
func (c connector) connectTo(ctx context.Context, host pq.Config) (*connection, error) {
	host.BinaryParameters = host.BinaryParameters || c.binaryParameters
	plain, err := c.negotiate(ctx, host)
	if err != nil || len(plain.overrides) == 0 {
		return plain, err
	}
	host = host.Clone()
	maps.Copy(host.Runtime, plain.overrides)
	adjusted, err := c.negotiate(ctx, host)
	if err != nil {
		return plain, nil //nolint:nilerr // it works, only slower
	}
	_ = plain.Close()
	return adjusted, nil
}

// negotiate makes up for two ways in which lib/pq's TLS falls short of libpq's.
func (c connector) negotiate(ctx context.Context, host pq.Config) (*connection, error) {
	// Postgres refuses lib/pq's direct handshake, which lacks ALPN. The ordinary
	// one is as safe, and leaves the direct one for proxies that know no other.
	ordinary := host
	ordinary.SSLNegotiation = pq.SSLNegotiationPostgres
	conn, err := c.open(ctx, ordinary)
	if err == nil {
		return conn, nil
	}
	second := host
	switch {
	case host.SSLNegotiation == pq.SSLNegotiationDirect && code(err) == "":
	case host.SSLMode == pq.SSLModePrefer && code(err) == invalidAuthorization: // hostnossl in pg_hba.conf
		second.SSLMode = pq.SSLModeDisable
	default:
		return nil, err
	}
	if conn, secondErr := c.open(ctx, second); secondErr == nil {
		return conn, nil
	}
	return nil, err
}

func (c connector) open(ctx context.Context, host pq.Config) (*connection, error) {
	inner, err := pq.NewConnectorConfig(host)
	if err != nil {
		return nil, err
	}
	began := time.Now()
	line := &line{sockets: c.sockets, cancels: c.cancels, dialer: c.dialer}
	conn := &connection{line: line, alarms: c.alarms, own: c.own}
	inner.Dialer(conn.line)
	err = conn.line.during(ctx, func() error {
		raw, err := inner.Connect(ctx)
		if err != nil {
			return err
		}
		full, ok := raw.(driverConn)
		if !ok {
			return errors.New("this version of lib/pq lacks methods that lastcall needs")
		}
		conn.driverConn = full
		conn.line.establish()
		return conn.inspect()
	})
	if err != nil {
		conn.line.hangUp()
		return nil, err
	}
	conn.opened = time.Now()
	conn.answerWithin = max(minAnswerWithin, conn.opened.Sub(began))
	return conn, nil
}
