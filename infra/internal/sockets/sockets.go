// Package sockets keeps hold of a client's connections, so that they can be
// cut. Neither lib/pq nor go-redis lets go of a frozen server by itself.
package sockets

import (
	"context"
	"errors"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/lastcall/lastcall/infra/wait"
)

// ErrCut is the error of a dial after [Set.Cut].
var ErrCut = errors.New("the client is closed")

// A Set is the open connections of one client.
type Set struct {
	life context.Context
	cut  context.CancelFunc
	mu   sync.Mutex
	open map[*conn]struct{}

	someClosed chan struct{}
}

// NewSet returns an empty set.
func NewSet() *Set {
	life, cut := context.WithCancel(context.Background())
	return &Set{life: life, cut: cut, open: map[*conn]struct{}{}, someClosed: make(chan struct{}, 1)}
}

// NewDialer returns the dialer of [Set.Dial]. Its connections notice within
// half a minute that an idle peer has vanished.
func NewDialer() *net.Dialer {
	keepAlive := net.KeepAliveConfig{Enable: true, Idle: 15 * time.Second, Interval: 5 * time.Second, Count: 3}
	return &net.Dialer{KeepAliveConfig: keepAlive}
}

// Dial opens a connection that belongs to the set.
func (s *Set) Dial(ctx context.Context, network, addr string) (net.Conn, error) {
	return s.DialWith(ctx, NewDialer(), network, addr)
}

// DialWith is Dial with the caller's socket options.
func (s *Set) DialWith(ctx context.Context, dialer *net.Dialer, network, addr string) (net.Conn, error) {
	if s.life.Err() != nil {
		return nil, ErrCut
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.life, cancel)()
	raw, err := dialer.DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.life.Err() != nil {
		return nil, errors.Join(ErrCut, raw.Close())
	}
	c := &conn{Conn: raw, set: s}
	s.open[c] = struct{}{}
	return c, nil
}

// Cut closes every connection, and refuses new ones.
func (s *Set) Cut() {
	s.cut()
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.open {
		_ = c.Conn.Close()
	}
}

// CutAfter is Cut, but first gives the open connections some time to be closed.
func (s *Set) CutAfter(patience time.Duration) {
	s.cut()
	defer s.Cut()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for !s.isEmpty() && ctx.Err() == nil {
		wait.ForOr(ctx, patience, s.someClosed)
	}
}

func (s *Set) isEmpty() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.open) == 0
}

type conn struct {
	net.Conn
	set *Set
}

func (c *conn) Close() error {
	c.set.mu.Lock()
	delete(c.set.open, c)
	c.set.mu.Unlock()
	wait.Wake(c.set.someClosed)
	return c.Conn.Close()
}

// SyscallConn lets [Quiet] and go-redis notice that the server closed an idle connection.
func (c *conn) SyscallConn() (syscall.RawConn, error) {
	return c.Conn.(syscall.Conn).SyscallConn() //nolint:forcetypeassert // TCP or Unix
}
