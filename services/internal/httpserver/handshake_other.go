//go:build !linux

package httpserver

import (
	"errors"
	"net"
)

// ignoreNewConnections needs Linux. Elsewhere a connection that forms between
// the last accept and the close is reset.
func ignoreNewConnections(net.Listener) bool { return false }

func handshakesUnderWay(net.Listener) (bool, error) { return false, errors.ErrUnsupported }
