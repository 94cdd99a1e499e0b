package parent

import (
	"cmp"
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
)

var errStopping = errors.New("the parent is stopping")

// A request asks for a reload.
type request struct {
	program string
	result  chan<- error // has room
}

// A reload is an attempt to replace the current child.
type reload struct {
	requests  []request
	began     time.Time
	release   *release
	candidate *child
	deadline  <-chan time.Time
}

// Reload returns nil once a new child serves and the old one has begun to drain.
// A program that is not empty is the one to start from now on. Requests that
// come during a reload share the next one, which goes on even if ctx ends.
func (p *Parent) Reload(ctx context.Context, program string) error {
	result := make(chan error, 1)
	select {
	case p.requests <- request{program, result}:
	case <-p.done:
		return errStopping
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p *Parent) candidate() *child {
	if p.reloading == nil {
		return nil
	}
	return p.reloading.candidate
}

func (p *Parent) reloadDeadline() <-chan time.Time {
	if p.reloading == nil {
		return nil
	}
	return p.reloading.deadline
}

// beginReload does nothing unless one is wanted and its turn has come.
func (p *Parent) beginReload() {
	if len(p.waiting) == 0 || p.reloading != nil || p.recovery.first {
		return
	}
	r := &reload{requests: p.waiting, began: time.Now(), deadline: time.After(p.ReloadTimeout)}
	p.reloading, p.waiting = r, nil
	if p.stopping {
		p.failReload(errStopping)
		return
	}
	for _, request := range r.requests {
		p.Origin.Program = cmp.Or(request.program, p.Origin.Program)
	}
	p.Notify(daemon.SdNotifyReloading + "\n" + daemon.SdNotifyMonotonicUsec())
	var err error
	if r.release, err = openRelease(p.Origin); err == nil {
		r.candidate, err = p.start(r.release)
	}
	if err != nil {
		p.failReload(err)
	}
}

func (p *Parent) completeReload() {
	r := p.reloading
	p.dismiss(p.recovery.standIn, true, syscall.SIGTERM)
	p.recovery = recovery{}
	p.proven.close()
	p.proven = r.release
	p.promote(r.candidate)
	took := time.Since(r.began).Round(time.Millisecond)
	p.Log.Info("reload complete", "pid", r.candidate.process.Pid, "took", took.String())
	p.endReload(nil)
}

func (p *Parent) failReload(err error) {
	p.dismiss(p.reloading.candidate, true, syscall.SIGTERM)
	p.reloading.release.close()
	p.Log.Error("reload failed", "error", err)
	p.endReload(err)
}

func (p *Parent) endReload(err error) {
	if !p.stopping {
		p.Notify(daemon.SdNotifyReady)
	}
	for _, request := range p.reloading.requests {
		request.result <- err
	}
	p.reloading = nil
}
