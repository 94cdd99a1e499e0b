package rig

import (
	"bytes"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// A Proxy stands between a program and a server on loopback.
type Proxy struct {
	Port int

	delay time.Duration
	trap  atomic.Pointer[trap]
	slow  atomic.Pointer[func([]byte)]
}

type trap struct {
	request, reply string
	sprung         chan struct{}
}

// NewProxy passes connections on to a port, and holds each reply for delay.
func NewProxy(t T, to int, delay time.Duration) *Proxy {
	p := &Proxy{Port: Port(), delay: delay}
	socket, err := net.Listen("tcp", Addr(p.Port))
	Must(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	go func() {
		for {
			client, err := socket.Accept()
			if err != nil {
				return
			}
			go p.serve(client, to)
		}
	}()
	return p
}

// CutReply breaks one connection halfway through a reply: the next that holds
// reply and answers a request that holds request. The channel closes then.
func (p *Proxy) CutReply(request, reply string) <-chan struct{} {
	next := &trap{request, reply, make(chan struct{})}
	p.trap.Store(next)
	return next.sprung
}

// HoldUp delays each reply that holds text, as a slow link would a large one.
func (p *Proxy) HoldUp(text string, d time.Duration) {
	slow := func(reply []byte) {
		if bytes.Contains(reply, []byte(text)) {
			time.Sleep(d)
		}
	}
	p.slow.Store(&slow)
}

func (p *Proxy) serve(client net.Conn, to int) {
	defer client.Close()
	server, err := net.Dial("tcp", Addr(to))
	if err != nil {
		return
	}
	type chunk struct {
		data []byte
		due  time.Time
	}
	var armed atomic.Pointer[trap]
	var both sync.WaitGroup
	replies := make(chan chunk, 1024)
	both.Go(func() {
		defer server.Close()
		relay(client, func(data []byte) {
			if t := p.trap.Load(); t != nil && bytes.Contains(data, []byte(t.request)) {
				armed.Store(t)
			}
			_, _ = server.Write(data)
		})
	})
	both.Go(func() {
		defer close(replies)
		relay(server, func(data []byte) { replies <- chunk{bytes.Clone(data), time.Now().Add(p.delay)} })
	})
	for r := range replies {
		if wait := syscall.NsecToTimespec(int64(time.Until(r.due))); wait.Nano() > 0 {
			_ = syscall.Nanosleep(&wait, nil) // Go's timers round up to a millisecond
		}
		if slow := p.slow.Load(); slow != nil {
			(*slow)(r.data)
		}
		if t := armed.Swap(nil); t != nil && bytes.Contains(r.data, []byte(t.reply)) && p.trap.CompareAndSwap(t, nil) {
			_, _ = client.Write(r.data[:len(r.data)/2])
			_ = client.Close()
			close(t.sprung)
		}
		_, _ = client.Write(r.data)
	}
	_ = client.Close()
	both.Wait()
}

func relay(from net.Conn, pass func([]byte)) {
	for buffer := make([]byte, 64<<10); ; {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		pass(buffer[:n])
	}
}
