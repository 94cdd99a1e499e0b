package app

import (
	"context"
	"net"
	"os"
	"time"

	"github.com/lastcall/lastcall/infra/logging"
	"github.com/lastcall/lastcall/services/api"
	"github.com/lastcall/lastcall/services/internal/parent"
	"github.com/lastcall/lastcall/supervisor"
)

// A Launch is what the surroundings give to one run. All of it is optional.
type Launch struct {
	Signals    <-chan os.Signal // nil has Run catch them
	API, Admin net.Listener     // in place of the configured addresses
	Ready      func()           // called once every service is up

	inherited bool               // API is systemd's
	stopping  func()             // called when the drain begins
	output    *logging.Output    // of the log, if it is Main's
	servers   []supervisor.Child // the private ones
	parent    *parent.Link       // nil in a plain run

	// serving is called beside Ready, with the longest that the drain can take.
	serving func(worstCase time.Duration)

	// admitted closes when the parent has chosen this process to serve.
	admitted <-chan struct{}

	// replaced closes, before the drain begins, if a newer process has taken
	// over the sockets.
	replaced <-chan struct{}

	// instance names this process in all that it claims, and is random if empty.
	// dead delivers other instances that the parent has seen die, some of them twice.
	instance string
	dead     <-chan string
}

// listen returns the socket of the named listener. A shared one outlives this
// process, and is to be left as it was found.
func (l Launch) listen(ctx context.Context, name, addr string) (socket net.Listener, shared bool, err error) {
	switch {
	case name == "api" && l.API != nil:
		return l.API, l.inherited, nil
	case name == "admin" && l.Admin != nil:
		return l.Admin, false, nil
	case l.parent != nil:
		return l.parent.Listen(ctx, name, addr)
	}
	socket, err = api.Listen(ctx, addr)
	return socket, false, err
}

// explain gives the parent, if there is one, the reason for a failure.
func (l Launch) explain(err error) {
	if l.parent != nil && err != nil {
		l.parent.Explain(err.Error())
	}
}
