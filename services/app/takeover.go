package app

import (
	"context"
	"net"

	"github.com/lastcall/lastcall/services/internal/httpserver"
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
