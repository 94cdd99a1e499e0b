package parent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/lastcall/lastcall/infra/wait"
)

const (
	// leaveTime is how long a signal waits for the parent's word. Some launchers
	// signal every process at once.
	leaveTime = 100 * time.Millisecond

	// maxDead is how many dead instances may wait for a reader. The leases of
	// any more run out as usual.
	maxDead = 256

	maxReason = 4 << 10
)

// ownInstance is set before the program's own code runs, so that nothing that
// it starts inherits the link.
var ownInstance = hideLink()

func hideLink() (instance string) {
	instance = os.Getenv(instanceVariable)
	if instance != "" {
		_ = os.Unsetenv(instanceVariable)
		syscall.CloseOnExec(wireFD)
		syscall.CloseOnExec(lifelineFD)
		syscall.CloseOnExec(binaryFD)
	}
	return instance
}

// A Link is a child's end of the connection to its parent. It lasts as long as
// the process.
type Link struct {
	Instance string
	Signals  chan os.Signal // the process's own, and SIGTERM if the parent dies
	Dead     chan string    // instances that the parent has seen die
	Admitted chan struct{}  // closed once this child may take connections and work
	Replaced chan struct{}  // closed once others answer in this child's place
	Orphaned chan struct{}  // closed if the parent dies

	wire *wire
	told chan struct{} // closed by a leave

	admit, replace, tell func() // close those channels, once

	asking  sync.Mutex // one socket at a time
	granted chan granted

	mu      sync.Mutex
	sockets []*socket
}

type granted struct {
	listener  net.Listener
	activated bool
	err       error
}

// Connect returns the link to this process's parent, or nil if it has none.
// The link takes signals over.
func Connect(signals <-chan os.Signal) (*Link, error) {
	if ownInstance == "" {
		return nil, nil
	}
	w, err := openWire(wireFD)
	if err != nil {
		return nil, fmt.Errorf("%s is set, but no parent is connected: %w", instanceVariable, err)
	}
	l := &Link{
		Instance: ownInstance,
		Signals:  make(chan os.Signal, 4),
		Dead:     make(chan string, maxDead),
		Replaced: make(chan struct{}),
		wire:     w,
		Admitted: make(chan struct{}),
		told:     make(chan struct{}),
		Orphaned: make(chan struct{}),
		granted:  make(chan granted, 1),
	}
	l.admit = sync.OnceFunc(func() { close(l.Admitted) })
	l.replace = sync.OnceFunc(func() { close(l.Replaced) })
	l.tell = sync.OnceFunc(func() { close(l.told) })
	go l.obey()
	go l.relay(signals)
	return l, nil
}

// Ready tells the parent that every service is up. If another child is running,
// this one is admitted only if it then lasts for the trial.
func (l *Link) Ready(worstCase, trial time.Duration) {
	send(l.wire, report{Ready: true, WorstCase: worstCase, Trial: trial})
}

// Alive tells the parent that the process is not frozen.
func (l *Link) Alive() { send(l.wire, report{Alive: true}) }

// Stopping tells the parent that the drain begins.
func (l *Link) Stopping() {
	if !wait.IsClosed(l.Admitted) {
		l.replace() // it has had no clients, and need not wait for any to leave
	}
	send(l.wire, report{Stopping: true})
}

// Explain gives the reason for an exit that may follow.
func (l *Link) Explain(reason string) {
	send(l.wire, report{Reason: strings.TrimSpace(reason[:min(len(reason), maxReason)])})
}

// Write takes a line of package log. Until the child serves, it may be the
// last words of log.Fatal.
func (l *Link) Write(line []byte) (int, error) {
	if !wait.IsClosed(l.Admitted) {
		l.Explain(string(line))
	}
	return len(line), nil
}

// Listen returns the parent's socket for a listener. It accepts nothing until
// the whole child is ready. An activated one is systemd's.
func (l *Link) Listen(ctx context.Context, name, addr string) (_ net.Listener, activated bool, _ error) {
	l.asking.Lock()
	defer l.asking.Unlock()
	if err := ctx.Err(); err != nil {
		return nil, false, err
	}
	send(l.wire, report{Listen: &address{Name: name, Addr: addr}})
	var g granted
	select {
	case g = <-l.granted:
	case <-l.Orphaned:
		g.err = errors.New("the parent is gone")
	}
	if g.err != nil {
		return nil, false, g.err
	}
	s := &socket{Listener: g.listener, name: name, admitted: l.Admitted, closed: make(chan struct{})}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sockets = append(l.sockets, s)
	return s, g.activated, nil
}

// obey carries out the parent's orders until it dies.
func (l *Link) obey() {
	for {
		o, err := receive[order](l.wire)
		switch {
		case err != nil:
			l.outliveParent()
			return
		case o.Grant != nil && o.Grant.Error != "":
			l.granted <- granted{err: errors.New(o.Grant.Error)}
		case o.Grant != nil:
			listener, err := l.wire.takeListener()
			l.granted <- granted{listener, o.Grant.Activated, err}
		case o.Admit:
			l.admit()
		case o.Dead != "" && len(l.Dead) < cap(l.Dead):
			l.Dead <- o.Dead
		case o.Leave != nil:
			l.leave(*o.Leave)
		}
	}
}

func (l *Link) leave(terms leave) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range l.sockets {
		if slices.Contains(terms.Last, s.name) {
			s.last.Store(true)
		} else if terms.Replaced {
			_ = s.Listener.Close() // at once, so that new clients get the new build
		}
	}
	if terms.Replaced {
		l.replace()
	}
	l.tell()
	send(l.wire, report{Withdrawn: true})
}

// outliveParent drains as a plain run would.
func (l *Link) outliveParent() {
	if wait.IsClosed(l.Admitted) && !wait.IsClosed(l.told) {
		l.mu.Lock()
		for _, s := range l.sockets {
			s.last.Store(true)
		}
		l.mu.Unlock()
	}
	l.tell()
	close(l.Orphaned)
	l.Signals <- syscall.SIGTERM
}

// relay holds a signal back until the order that was sent before it is obeyed.
func (l *Link) relay(signals <-chan os.Signal) {
	for sig := range signals {
		select {
		case <-l.told:
		case <-time.After(leaveTime):
		}
		l.Signals <- sig
	}
}
