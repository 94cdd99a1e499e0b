package sockets

import (
	"cmp"
	"net"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// SetUserTimeout has the dialer's TCP connections fail once what they sent has
// gone unacknowledged for so many milliseconds.
func SetUserTimeout(dialer *net.Dialer, milliseconds int) {
	dialer.Control = func(network, _ string, raw syscall.RawConn) error {
		if !strings.HasPrefix(network, "tcp") {
			return nil
		}
		var optionErr error
		err := raw.Control(func(fd uintptr) {
			optionErr = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, milliseconds)
		})
		return cmp.Or(err, optionErr)
	}
}
