//go:build !linux

package httpserver

import "net"

// hasUnsent needs Linux.
func hasUnsent(net.Conn) bool { return false }
