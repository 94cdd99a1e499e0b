// Package parent runs a program as the child of a process that holds its
// sockets, so that the child can be replaced while no connection is refused.
//
// A [Parent] has children in up to four parts at a time:
//
//	candidate  started by a reload ──┐ ready
//	standIn    started at first, or  ├──────▶ current ──▶ dismissed, draining
//	           after a crash ────────┘
//
// A child speaks to its parent through a [Link]. [Ask] is how another process
// asks for a reload.
package parent

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
)

// deadFor is how long new children hear of a death, in case one that has heard
// dies before it acts. By then every lease has run out.
const deadFor = 2 * time.Minute

// Options are what a Parent needs.
type Options struct {
	Origin Origin
	Env    []string // of the children
	Log    *slog.Logger

	// Lifeline is a file that each child holds open until it exits, or nil.
	Lifeline *os.File

	// Idle has the parent start with no child, and wait for a reload where it
	// would otherwise give up.
	Idle bool

	ReloadTimeout time.Duration
	WorstCase     time.Duration // of the drain of a child that has not told its own

	Activated net.Listener       // systemd's socket for the API, or nil
	Notify    func(state string) // tells systemd
	Watchdog  time.Duration      // how often systemd wants a sign of life, or 0
}

// A Parent runs one child after another.
type Parent struct {
	Options
	events   chan event
	requests chan request
	signals  chan os.Signal
	done     chan struct{}

	// The rest belongs to the loop in Run.
	children []*child // all that have not exited
	sockets  heldSockets
	deaths   []death

	current *child
	proven  *release  // of the latest child that got ready
	served  socketSet // by that child

	reloading *reload
	waiting   []request // for the next reload
	recovery  recovery

	stopping   bool
	stopSignal os.Signal
	last       *child // whose exit code will be the parent's
	exitCode   int
}

type death struct {
	instance string
	at       time.Time
}

// New returns a parent that has started nothing.
func New(options Options) *Parent {
	return &Parent{
		Options:  options,
		events:   make(chan event, 64),
		requests: make(chan request),
		signals:  make(chan os.Signal, 4),
		done:     make(chan struct{}),
	}
}

// Signal passes on a signal that the process has received. The first stops the parent.
func (p *Parent) Signal(sig os.Signal) {
	select {
	case p.signals <- sig:
	default:
	}
}

// Run returns once it has been stopped or has given up, and no child is left.
// The exit code is that of the last child to serve. Call it once.
func (p *Parent) Run(ctx context.Context) (exitCode int, err error) {
	defer close(p.done)
	defer func() { p.proven.close() }()
	if err := p.begin(); err != nil {
		return 1, err
	}
	var watchdog <-chan time.Time
	if p.Watchdog > 0 {
		watchdog = time.Tick(p.Watchdog)
	}
	for cancelled := ctx.Done(); !p.stopping || len(p.children) > 0; p.beginReload() {
		select {
		case e := <-p.events:
			p.handle(ctx, e)
		case r := <-p.requests:
			if r.program != "" && p.reloading != nil { // a build that hangs must not hold up the next
				p.failReload(errors.New("a newer build took its place"))
			}
			p.waiting = append(p.waiting, r)
		case <-p.reloadDeadline():
			p.failReload(p.lateError())
		case <-p.recovery.due:
			p.restart()
		case <-p.recovery.deadline:
			p.failRestart(1, p.lateError())
		case sig := <-p.signals:
			p.relay(sig)
		case <-cancelled:
			cancelled = nil
			if len(p.signals) == 0 {
				p.stop(syscall.SIGTERM)
			}
		case <-watchdog:
			if p.current == nil && !p.stopping { // otherwise it is for a child to show that it lives
				p.Notify(daemon.SdNotifyWatchdog)
			}
		}
	}
	return p.exitCode, nil
}

func (p *Parent) begin() error {
	if p.Activated != nil {
		s, err := p.sockets.hold(p.Activated, address{Name: "api"})
		if err != nil {
			return err
		}
		s.activated = true
	}
	if p.Idle {
		return nil
	}
	first, err := openRelease(p.Origin)
	if err != nil {
		return err
	}
	p.proven = first
	p.recovery.first = true
	p.recovery.standIn, err = p.start(first)
	return err
}

func (p *Parent) start(r *release) (*child, error) {
	c, err := startChild(r, p.Env, p.Lifeline, p.events)
	if err != nil {
		return nil, err
	}
	c.worstCase = p.WorstCase
	p.children = append(p.children, c)
	p.Log.Info("child started", "pid", c.process.Pid, "path", r.path)
	p.forgetOldDeaths()
	for _, d := range p.deaths {
		send(c.wire, order{Dead: d.instance})
	}
	return c, nil
}

func (p *Parent) handle(ctx context.Context, e event) {
	c := e.child
	switch {
	case e.exit != nil:
		p.exited(c, e.exit)
	case e.Listen != nil:
		p.grant(ctx, c, *e.Listen)
	case e.Ready:
		c.worstCase = cmp.Or(e.WorstCase, c.worstCase)
		p.ready(c, e.Trial)
	case e.Alive && (c == p.current || p.stopping):
		p.Notify(daemon.SdNotifyWatchdog)
	case e.Stopping && c == p.current: // its drain may be long, and connections wait meanwhile
		p.dismiss(c, true, nil)
		p.lostCurrent()
	case e.Stopping:
		c.stopping = true
	}
}

func (p *Parent) post(e event) {
	select {
	case p.events <- e:
	case <-p.done:
	}
}

func (p *Parent) exited(c *child, e *exit) {
	p.children = slices.DeleteFunc(p.children, func(other *child) bool { return other == c })
	c.dismissed = true
	p.closeUnusedSockets()
	if e.err != nil {
		p.announceDeath(c.instance)
	}

	switch c {
	case p.last:
		if e.signal != p.stopSignal { // which kills a child that has only just started
			p.exitCode = e.code
		}
	case p.candidate():
		p.failReload(cmp.Or(e.err, errStoppedEarly))
	case p.recovery.standIn:
		p.failRestart(e.code, cmp.Or(e.err, errStoppedEarly))
	case p.current:
		p.Log.Error("child crashed", "pid", c.process.Pid, "error", cmp.Or(e.err, errStoppedEarly))
		p.lostCurrent()
	default:
		if e.err != nil && !c.admitted.IsZero() {
			p.Log.Error("child crashed", "pid", c.process.Pid, "error", e.err)
		}
	}
}

func (p *Parent) announceDeath(instance string) {
	p.forgetOldDeaths()
	p.deaths = append(p.deaths, death{instance, time.Now()})
	for _, c := range p.children {
		if !c.dismissed {
			send(c.wire, order{Dead: instance})
		}
	}
}

func (p *Parent) forgetOldDeaths() {
	p.deaths = slices.DeleteFunc(p.deaths, func(d death) bool { return time.Since(d.at) > deadFor })
}

// relay keeps the first signal from the children that already drain, which
// would take an interrupt for a second one.
func (p *Parent) relay(sig os.Signal) {
	if !p.stopping {
		p.stop(sig)
		return
	}
	for _, c := range p.children {
		c.signal(sig)
	}
}

func (p *Parent) stop(sig os.Signal) {
	if p.stopping {
		return
	}
	p.stopping, p.stopSignal = true, sig
	p.Notify(daemon.SdNotifyStopping)
	p.last = cmp.Or(p.current, p.recovery.standIn)
	p.current, p.served, p.recovery = nil, nil, recovery{}
	if p.reloading != nil {
		p.failReload(errStopping)
	}
	p.dismiss(p.last, false, sig)
	p.closeUnusedSockets()
}
