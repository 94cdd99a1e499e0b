package httpserver

import (
	"net"

	"golang.org/x/sys/unix"
)

// hasUnsent reports whether the kernel holds data that it has yet to send.
func hasUnsent(socket net.Conn) (yes bool) {
	control(socket, func(fd int) {
		n, err := unix.IoctlGetInt(fd, unix.SIOCOUTQNSD)
		yes = err == nil && n > 0
	})
	return yes
}
