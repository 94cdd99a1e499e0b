package app

import (
	"context"
	"net"

	"github.com/lastcall/lastcall/services/internal/httpserver"
	"github.com/lastcall/lastcall/supervisor"
)

// In a reload two processes hold the same sockets, and a load balancer sees one
// host. So neither may tell it "not ready": the parent lets the new one accept only
// once it is ready, and the old one speaks for its successor.

// socket is how the named service gets its socket.
func (p parts) socket(name, addr string) httpserver.Listen {
	return func(ctx context.Context) (net.Listener, bool, error) {
		return p.launch.listen(ctx, name, addr)
	}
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
