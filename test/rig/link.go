package rig

import (
	"net"
	"sync"
	"sync/atomic"
)

// A Link is the network between a program and a server on loopback: a firewall
// that can forget its connections, and an address that can move.
type Link struct {
	Port int

	to       atomic.Int64
	requests atomic.Int64

	mu    sync.Mutex
	flows []*flow
}

// A Fate is what a firewall does with data on a connection that it has forgotten.
type Fate int32

// The zero Fate is that the data passes.
const (
	Reset Fate = iota + 1
	Swallow
)

type flow struct {
	client *net.TCPConn
	fate   atomic.Int32
}

// NewLink passes connections on to a port.
func NewLink(t T, to int) *Link {
	l := &Link{Port: Port()}
	l.Move(to)
	socket, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: l.Port})
	Must(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	go func() {
		for {
			client, err := socket.AcceptTCP()
			if err != nil {
				return
			}
			f := &flow{client: client}
			l.mu.Lock()
			l.flows = append(l.flows, f)
			l.mu.Unlock()
			go l.serve(f)
		}
	}()
	return l
}

// Move sends new connections to another port. The open ones stay where they are.
func (l *Link) Move(to int) { l.to.Store(int64(to)) }

// Forget gives the open connections a fate, and tells neither of their ends.
func (l *Link) Forget(fate Fate) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, f := range l.flows {
		f.fate.Store(int32(fate))
	}
	l.flows = nil
}

// Requests counts the times that a client has sent something.
func (l *Link) Requests() int { return int(l.requests.Load()) }

func (l *Link) serve(f *flow) {
	defer f.client.Close()
	server, err := net.Dial("tcp", Addr(int(l.to.Load())))
	if err != nil {
		return
	}
	defer server.Close()
	go func() {
		defer f.client.Close()
		relay(server, func(data []byte) { _, _ = f.client.Write(data) })
	}()
	relay(f.client, func(data []byte) {
		l.requests.Add(1)
		switch Fate(f.fate.Load()) {
		case Reset:
			_ = f.client.SetLinger(0)
			_ = f.client.Close()
		case Swallow:
		default:
			_, _ = server.Write(data)
		}
	})
}
