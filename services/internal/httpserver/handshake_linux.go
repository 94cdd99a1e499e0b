package httpserver

import (
	"encoding/binary"
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// ignoreNewConnections has the kernel drop each SYN that comes to the socket,
// and reports whether it will. The client sends it again a second later, and
// is then refused or served by the next process, having written nothing.
func ignoreNewConnections(socket net.Listener) (ok bool) {
	const flagsOffset, syn = 13, 0x02 // in the TCP header
	instructions := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_B | unix.BPF_ABS, K: flagsOffset},
		{Code: unix.BPF_JMP | unix.BPF_JSET | unix.BPF_K, K: syn, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: 0},
		{Code: unix.BPF_RET | unix.BPF_K, K: 0xffffffff},
	}
	program := &unix.SockFprog{Len: 4, Filter: &instructions[0]}
	if socket.Addr().Network() == "tcp" {
		control(socket, func(fd int) {
			ok = unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, program) == nil
		})
	}
	return ok
}

// handshakesUnderWay reports whether socket has answered a SYN whose connection
// is not in its backlog yet.
func handshakesUnderWay(socket net.Listener) (bool, error) {
	addr, _ := socket.Addr().(*net.TCPAddr)
	family := uint8(unix.AF_INET6) // such a socket's IPv4 clients are listed under it too
	if addr.IP.To4() != nil {
		family = unix.AF_INET
	}
	halfOpen, err := listHalfOpen(family)
	if err != nil {
		return false, err
	}
	for _, id := range halfOpen {
		ip := net.IP(id.LocalIP[:])
		if family == unix.AF_INET {
			ip = ip[:net.IPv4len]
		}
		port := int(binary.BigEndian.Uint16(id.LocalPort[:]))
		if port == addr.Port && (addr.IP.IsUnspecified() || addr.IP.Equal(ip)) {
			return true, nil
		}
	}
	return false, nil
}

// These are the messages of sock_diag(7).
type (
	diagRequest struct {
		Header           unix.NlMsghdr
		Family, Protocol uint8
		_                [2]byte
		States           uint32
		_                socketID
	}
	diagReply struct {
		_  [4]byte
		ID socketID
	}
	socketID struct {
		LocalPort, _ [2]byte
		LocalIP, _   [16]byte
		_            [12]byte
	}
)

// listHalfOpen asks the kernel for the TCP sockets in state SYN-RECEIVED. It
// needs no privilege. /proc/net/tcp would print every socket of a busy machine.
func listHalfOpen(family uint8) ([]socketID, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)

	request := diagRequest{Family: family, Protocol: unix.IPPROTO_TCP, States: 1 << unix.BPF_TCP_SYN_RECV}
	request.Header = unix.NlMsghdr{
		Len:   uint32(binary.Size(request)), //nolint:gosec // it is 72
		Type:  unix.SOCK_DIAG_BY_FAMILY,
		Flags: unix.NLM_F_REQUEST | unix.NLM_F_DUMP,
	}
	message, err := binary.Append(nil, binary.NativeEndian, request)
	if err != nil {
		return nil, err
	}
	if err := unix.Sendto(fd, message, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return nil, err
	}
	return readSocketIDs(fd)
}

func readSocketIDs(fd int) ([]socketID, error) {
	var ids []socketID
	buffer := make([]byte, 32<<10) // the most that the kernel sends at once
	for {
		n, _, err := unix.Recvfrom(fd, buffer, unix.MSG_DONTWAIT) // it writes each part before it is asked for
		if err != nil {
			return nil, err
		}
		messages, err := syscall.ParseNetlinkMessage(buffer[:n])
		if err != nil {
			return nil, err
		}
		for _, message := range messages {
			if message.Header.Type == unix.NLMSG_DONE || message.Header.Type == unix.NLMSG_ERROR {
				return ids, netlinkError(message.Data)
			}
			var reply diagReply
			if _, err := binary.Decode(message.Data, binary.NativeEndian, &reply); err != nil {
				return nil, err
			}
			ids = append(ids, reply.ID)
		}
	}
}

// netlinkError reads the last message of a reply: zero, or a negative errno.
func netlinkError(data []byte) error {
	var code int32
	if _, err := binary.Decode(data, binary.NativeEndian, &code); err != nil || code == 0 {
		return err
	}
	return unix.Errno(-code) //nolint:gosec // it is negative
}
