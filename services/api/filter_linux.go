package api

import (
	"net"

	"golang.org/x/sys/unix"
)

// ignoreNewConnections has the kernel drop each SYN that comes to the socket,
// and reports whether it will. The client sends it again a second later, and
// is then refused or served by the next process, having written nothing.
func ignoreNewConnections(socket net.Listener) (ok bool) {
	const flagsOffset, syn = 13, 0x02 // in the TCP header
	program := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_B | unix.BPF_ABS, K: flagsOffset},
		{Code: unix.BPF_JMP | unix.BPF_JSET | unix.BPF_K, K: syn, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: 0},
		{Code: unix.BPF_RET | unix.BPF_K, K: 0xffffffff},
	}
	if socket.Addr().Network() == "tcp" {
		control(socket, func(fd int) {
			ok = unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: 4, Filter: &program[0]}) == nil
		})
	}
	return ok
}
