package sockets

import (
	"errors"
	"net"
	"syscall"
)

// Quiet reports whether a socket is open and has nothing to read, without
// waiting and without consuming anything. A server that ends an idle connection
// often says why first, and over TLS always does, so bytes count as its end.
func Quiet(socket net.Conn) bool {
	system, ok := socket.(syscall.Conn)
	if !ok {
		return false
	}
	raw, err := system.SyscallConn()
	if err != nil {
		return false
	}
	var peekErr error
	err = raw.Control(func(fd uintptr) {
		var first [1]byte
		_, _, peekErr = syscall.Recvfrom(int(fd), first[:], syscall.MSG_PEEK) // Go's sockets never block
	})
	return err == nil && errors.Is(peekErr, syscall.EAGAIN)
}
