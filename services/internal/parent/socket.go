package parent

import (
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
)

// A socket is a child's copy of one that its parent holds.
type socket struct {
	net.Listener
	name     string
	admitted <-chan struct{}
	last     atomic.Bool // no process will serve it after this one

	closeOnce sync.Once
	closed    chan struct{}
}

func (s *socket) Accept() (net.Conn, error) {
	select {
	case <-s.admitted:
	case <-s.closed:
	}
	conn, err := s.Listener.Accept()
	if errors.Is(err, net.ErrClosed) {
		<-s.closed // that a successor has taken over is no failure of the server
	}
	return conn, err
}

func (s *socket) Close() error {
	_ = s.Listener.Close() // a leave may have closed it
	s.closeOnce.Do(func() { close(s.closed) })
	return nil
}

// SyscallConn is how a drain shuts new connections out and empties the backlog.
// Only the last process to serve the socket may do that.
func (s *socket) SyscallConn() (syscall.RawConn, error) {
	if conn, ok := s.Listener.(syscall.Conn); ok && s.last.Load() {
		return conn.SyscallConn()
	}
	return nil, errors.New("the socket is shared with other processes")
}
