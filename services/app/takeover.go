package app

import (
	"context"
	"net"
	"time"

	"github.com/lastcall/lastcall/infra/wait"
	"github.com/lastcall/lastcall/services/internal/httpserver"
	"github.com/lastcall/lastcall/supervisor"
)

// In a reload two processes hold the same sockets, and a load balancer sees one
// host. So neither may tell it "not ready": the new one accepts nothing until
// it is ready, and the old one speaks for its successor.

// socket is how the named service gets its socket.
func (p parts) socket(name, addr string) httpserver.Listen {
	return func(ctx context.Context) (net.Listener, bool, error) {
		socket, shared, err := p.launch.listen(ctx, name, addr)
		if err == nil && shared && p.launch.replaced != nil {
			socket = holdUntilServing(socket, p.watcher)
		}
		return socket, shared, err
	}
}

// A heldSocket leaves its connections to others until the whole process is up,
// so a build that fails to start has answered nobody.
type heldSocket struct {
	net.Listener
	watcher  *watcher
	open     context.Context // ends with Close
	close    func()
	released bool
}

func holdUntilServing(socket net.Listener, w *watcher) *heldSocket {
	open, cancel := context.WithCancel(context.Background())
	return &heldSocket{Listener: socket, watcher: w, open: open, close: cancel}
}

func (s *heldSocket) Accept() (net.Conn, error) {
	for !s.released {
		s.released = s.watcher.hasServed()
		if !s.released && !wait.For(s.open, time.Millisecond) {
			return nil, net.ErrClosed
		}
	}
	return s.Listener.Accept()
}

func (s *heldSocket) Close() error {
	s.close()
	return s.Listener.Close()
}

func (l Launch) isReplaced() bool {
	select {
	case <-l.replaced:
		return true
	default:
		return false
	}
}

// reportingNoDelayIfReplaced keeps the report true: it takes SHUTDOWN_DELAY off
// the time of a drain, and a server that is replaced has not waited for it.
func (p parts) reportingNoDelayIfReplaced(name string, server supervisor.Service) supervisor.Service {
	return supervisor.Func(func(ctx context.Context, ready func()) error {
		err := server.Run(ctx, ready)
		if p.launch.isReplaced() {
			p.watcher.forgetDelay(name)
		}
		return err
	})
}
