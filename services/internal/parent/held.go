package parent

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/lastcall/lastcall/services/api"
)

// A heldSocket stays open from one child to the next. It is a bare descriptor,
// as each new connection to a net.Listener would wake the parent.
type heldSocket struct {
	address   // as it was first asked for
	fd        int
	bound     *net.TCPAddr
	activated bool
}

// A socketSet is one child's sockets, by the names of its listeners.
type socketSet map[string]*heldSocket

func (set socketSet) has(s *heldSocket) bool {
	return slices.Contains(slices.Collect(maps.Values(set)), s)
}

// heldSockets are all that the parent has open.
type heldSockets []*heldSocket

// hold takes listener over.
func (h *heldSockets) hold(listener net.Listener, a address) (*heldSocket, error) {
	defer listener.Close()
	conn, ok := listener.(syscall.Conn)
	if !ok {
		return nil, errors.ErrUnsupported
	}
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	s := &heldSocket{address: a}
	s.bound, _ = listener.Addr().(*net.TCPAddr)
	var dupErr error
	err = raw.Control(func(fd uintptr) { s.fd, dupErr = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	if err := errors.Join(err, dupErr); err != nil {
		return nil, err
	}
	*h = append(*h, s)
	return s, nil
}

// obtain finds or opens a socket for a child that has those in own.
func (h *heldSockets) obtain(ctx context.Context, a address, own socketSet) (*heldSocket, error) {
	wanted, err := net.ResolveTCPAddr("tcp", a.Addr)
	if err != nil {
		return nil, err
	}
	var rival *heldSocket
	for _, s := range *h {
		switch {
		case own[a.Name] == s, s.address == a && !own.has(s), s.activated && s.Name == a.Name:
			return s, nil
		case s.activated, own.has(s), s.bound.Port != wanted.Port:
		case s.bound.IP.Equal(wanted.IP), s.bound.IP.IsUnspecified() && wanted.IP == nil:
			return s, nil
		default:
			rival = s
		}
	}
	listener, err := api.Listen(ctx, a.Addr)
	if errors.Is(err, syscall.EADDRINUSE) && rival != nil {
		return nil, fmt.Errorf("moving from %s to %s, on the same port, takes a restart", rival.Addr, a.Addr)
	}
	if err != nil {
		return nil, err
	}
	return h.hold(listener, a)
}

// keepOnly closes the sockets that are in none of the sets, except systemd's.
func (h *heldSockets) keepOnly(sets ...socketSet) {
	*h = slices.DeleteFunc(*h, func(s *heldSocket) bool {
		used := s.activated || slices.ContainsFunc(sets, func(set socketSet) bool { return set.has(s) })
		if !used {
			_ = syscall.Close(s.fd)
		}
		return !used
	})
}

// lacks names the listeners in set whose sockets are no longer held.
func (h *heldSockets) lacks(set socketSet) (names []string) {
	for name, s := range set {
		if !slices.Contains(*h, s) {
			names = append(names, name)
		}
	}
	return names
}
