//go:build !linux

package api

import "net"

// ignoreNewConnections needs Linux. Elsewhere a connection that forms between
// the last accept and the close is reset.
func ignoreNewConnections(net.Listener) bool { return false }
