package parent

import (
	"context"
	"os"
	"syscall"
	"time"
)

// The handover: a child is granted its sockets, gets ready and is promoted, and
// the one before it is dismissed. All of it runs in the parent's loop.

const (
	// overrunTime is how long a child may outlast its worst case before it is killed.
	overrunTime = 3 * time.Second

	// withdrawTime is how long a child is given to obey a leave.
	withdrawTime = time.Second
)

func (p *Parent) grant(ctx context.Context, c *child, a address) {
	defer p.closeUnusedSockets() // c may have been dismissed
	s, err := p.sockets.obtain(context.WithoutCancel(ctx), a, c.sockets)
	if err != nil {
		send(c.wire, order{Grant: &grant{Error: err.Error()}})
		return
	}
	c.sockets[a.Name] = s
	send(c.wire, order{Grant: &grant{Activated: s.activated}}, s.fd)
}

func (p *Parent) closeUnusedSockets() {
	used := []socketSet{p.served}
	for _, c := range p.children {
		if !c.dismissed {
			used = append(used, c.sockets)
		}
	}
	p.sockets.keepOnly(used...)
}

func (p *Parent) ready(c *child, trial time.Duration) {
	switch {
	case c.stopping: // it has failed its trial, and its exit will say why
	case trial > 0 && len(p.children) > 1:
		p.Log.Info("child on trial, as another's sidecar may have answered for its own",
			"pid", c.process.Pid, "for", trial.String())
		time.AfterFunc(trial, func() { p.post(event{child: c, report: report{Ready: true}}) })
	case c == p.candidate():
		p.completeReload()
	case c == p.recovery.standIn:
		p.completeRestart()
	}
}

// promote has c serve, in place of the current child if there is one.
func (p *Parent) promote(c *child) {
	old := p.current
	p.current, p.served = c, c.sockets
	c.admitted = time.Now()
	send(c.wire, order{Admit: true})
	if old == nil {
		p.closeUnusedSockets()
		return
	}
	p.dismiss(old, true, syscall.SIGTERM)
	old.awaitWithdrawal()
}

// dismiss has c drain, and kills it if it overruns. sig is nil if c has begun by itself.
func (p *Parent) dismiss(c *child, replaced bool, sig os.Signal) {
	if c == nil || c.dismissed {
		return
	}
	c.dismissed = true
	p.closeUnusedSockets() // first, so that the child's close is the one that counts
	terms := leave{Replaced: replaced}
	if !c.admitted.IsZero() {
		terms.Last = p.sockets.lacks(c.sockets)
	}
	send(c.wire, order{Leave: &terms})
	switch {
	case sig == nil:
	case c.admitted.IsZero():
		c.signal(sig)
	default:
		c.signal(syscall.SIGCONT)
		go func() { // on a busy machine the signal could overtake the terms
			c.awaitWithdrawal()
			c.signal(sig)
		}()
	}
	time.AfterFunc(c.worstCase+overrunTime, c.kill)
}
