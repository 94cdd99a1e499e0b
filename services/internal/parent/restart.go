package parent

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
)

const (
	// The wait before a restart doubles from minBackoff with each crash, until a
	// child has served for steadyAfter.
	minBackoff  = 50 * time.Millisecond
	steadyAfter = 10 * time.Second

	// A child that got ready is always restarted, as a few deadly tasks must not
	// end the service, and soon enough for its work to run again within 2 s.
	maxCrashBackoff = time.Second

	// When none gets ready, the parent gives up: its launcher should know, and
	// clients are better refused than left waiting.
	maxStartBackoff = 5 * time.Second
	maxFailedStarts = 8
)

var errStoppedEarly = errors.New("it stopped without being asked to")

// A recovery is the parent's effort to have a child while it has none.
type recovery struct {
	first   bool // no child has been ready yet
	standIn *child

	due      <-chan time.Time // when to start the next
	deadline <-chan time.Time // for standIn to get ready

	backoff      time.Duration
	failedStarts int
}

func (p *Parent) lateError() error {
	return fmt.Errorf("it was not ready within RELOAD_TIMEOUT (%v)", p.ReloadTimeout)
}

func (p *Parent) lostCurrent() {
	if time.Since(p.current.admitted) >= steadyAfter {
		p.recovery.backoff = 0
	}
	p.current = nil
	p.backOff(maxCrashBackoff)
}

func (p *Parent) backOff(limit time.Duration) {
	r := &p.recovery
	r.backoff = min(max(2*r.backoff, minBackoff), limit)
	r.due = time.After(r.backoff)
	p.Log.Warn("restarting the child", "in", r.backoff.String())
}

func (p *Parent) restart() {
	c, err := p.start(p.proven)
	if err != nil {
		p.failRestart(1, err)
		return
	}
	p.recovery.standIn = c
	p.recovery.deadline = time.After(p.ReloadTimeout)
}

func (p *Parent) completeRestart() {
	p.promote(p.recovery.standIn)
	if p.recovery.first {
		p.Notify(daemon.SdNotifyReady)
	}
	p.recovery = recovery{backoff: p.recovery.backoff}
}

func (p *Parent) failRestart(exitCode int, err error) {
	r := &p.recovery
	p.dismiss(r.standIn, true, syscall.SIGTERM)
	r.standIn, r.deadline = nil, nil
	r.failedStarts++
	switch {
	case r.first: // it has said why, as in a plain run
		p.giveUp(exitCode)
	case r.failedStarts < maxFailedStarts || p.reloading != nil || p.oldChildDrains():
		p.Log.Error("child failed to start", "error", err)
		p.backOff(maxStartBackoff)
	default:
		p.Log.Error("giving up on the child", "failed_starts", r.failedStarts, "error", err)
		p.giveUp(max(exitCode, 1))
	}
}

// oldChildDrains reports whether one that has served may still hold what the
// next one needs, such as a sidecar's port.
func (p *Parent) oldChildDrains() bool {
	return slices.ContainsFunc(p.children, func(c *child) bool { return !c.admitted.IsZero() })
}

func (p *Parent) giveUp(exitCode int) {
	if !p.Idle {
		p.exitCode = exitCode
		p.stop(syscall.SIGTERM)
	}
}
