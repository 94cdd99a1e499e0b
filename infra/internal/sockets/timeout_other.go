//go:build !linux

package sockets

import "net"

// SetUserTimeout does nothing: only Linux has TCP_USER_TIMEOUT.
func SetUserTimeout(*net.Dialer, int) {}
