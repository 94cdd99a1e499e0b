package httpserver

import (
	"context"
	"net"
)

// A Listen gives a service its socket when it starts. A shared one outlives
// this process, and is to be left as it was found.
type Listen func(context.Context) (socket net.Listener, shared bool, err error)

// Given is the Listen of a socket that is open already, and is not shared.
func Given(socket net.Listener) Listen {
	return func(context.Context) (net.Listener, bool, error) { return socket, false, nil }
}
