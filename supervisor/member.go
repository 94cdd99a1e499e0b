package supervisor

import (
	"context"
	"errors"
	"fmt"
	"path"
	"reflect"
	"sync"
	"time"
)

// A member is a child during one run of its supervisor.
type member struct {
	Child
	parent  *scope
	closing context.Context
	nested  bool
	fail    func(*Error)
	status  Status

	markReady         func()
	ready, stop, done chan struct{}
}

func newMember(closing context.Context, c Child, parent *scope, fail func(*Error)) *member {
	_, nested := c.Service.(*Supervisor)
	m := &member{
		Child: c, parent: parent, closing: closing, nested: nested, fail: fail,
		status: c.status(parent.path),
		ready:  make(chan struct{}), stop: make(chan struct{}), done: make(chan struct{}),
	}
	m.markReady = sync.OnceFunc(func() { close(m.ready) })
	return m
}

func (c Child) status(parent string) Status {
	_, nested := c.Service.(*Supervisor)
	return Status{Path: path.Join(parent, c.Name), Supervisor: nested, Budget: c.budget()}
}

func (m *member) awaitReady() {
	select {
	case <-m.ready:
	case <-m.closing.Done():
	}
}

// supervise runs attempts until one is final, and returns its error.
func (m *member) supervise(ctx context.Context) error {
	defer close(m.done)
	restarts := restarter{Restart: m.Restart}
	for {
		state, err := m.attempt(ctx)
		if state == Failed && m.closing.Err() == nil && !errors.Is(err, ErrAbandoned) {
			if delay, ok := restarts.next(); ok {
				m.enter(Restarting, err)
				if m.backOff(delay) {
					m.status.Restarts++
					continue
				}
				state, err = Stopped, nil // that failure was forgiven
			} else if m.Restart.Max > 0 {
				err = fmt.Errorf("gave up after %d restarts: %w", m.status.Restarts, err)
			}
		}
		m.enter(state, err)
		if err == nil {
			m.markReady()
		} else if _, known := err.(reported); !known { //nolint:errorlint // only as a whole
			m.fail(&Error{Path: m.status.Path, Err: err})
		}
		return err
	}
}

func (m *member) backOff(delay time.Duration) (restart bool) {
	select {
	case <-time.After(delay):
	case <-m.closing.Done():
	}
	return m.closing.Err() == nil
}

// attempt runs the service once.
func (m *member) attempt(ctx context.Context) (State, error) {
	work, endWork := context.WithCancelCause(m.parent.work)
	defer endWork(nil)
	own := &scope{tree: m.parent.tree, path: m.status.Path, work: work, closing: m.closing, failed: make(chan error, 1)}
	if m.escalates() {
		own.escalate = m.fail
	}
	ctx, cancel := context.WithCancel(context.WithValue(ctx, scopeKey{}, own))
	defer cancel()

	m.status.Took = 0
	m.enter(Starting, nil)
	ready, exited := make(chan struct{}), make(chan exit, 1)
	go call(ctx, m.status.Path, m.Service, sync.OnceFunc(func() { close(ready) }), exited)

	var cause error
	for isReady, late := ready, after(m.StartTimeout); cause == nil; {
		select {
		case <-isReady:
			isReady, late = nil, nil
			m.enter(Running, nil)
			m.markReady()
		case e := <-exited:
			return own.amend(m.judge(e, Stopped))
		case <-m.stop:
			return own.amend(m.drain(work, cancel, endWork, exited))
		case <-late:
			cause = fmt.Errorf("%w (%v)", ErrStartTimeout, m.StartTimeout)
		case cause = <-own.failed:
		}
	}

	// The attempt has failed while it still runs.
	result := cause
	if m.Restart.Max == 0 { // the siblings need not wait for this drain
		m.fail(&Error{Path: m.status.Path, Err: cause})
		result = reported{cause}
	}
	state, err := m.drain(work, cancel, endWork, exited)
	if err == nil || reflect.DeepEqual(err, cause) { // anything more is news; == panics on a slice of errors
		return Failed, result
	}
	if m.Restart.Max > 0 {
		err = errors.Join(cause, err)
	}
	return state, err
}

// drain asks the service to stop, and waits until it has or is abandoned.
func (m *member) drain(work context.Context, cancel func(), endWork func(error), exited <-chan exit) (State, error) {
	began := time.Now()
	defer func() { m.status.Took = time.Since(began) }()
	m.enter(Draining, nil)
	cancel()

	// A supervisor is bounded by its children, so it needs no clock of its own.
	limit, hurry, abandon := m.StopTimeout, chan struct{}(nil), time.Duration(0)
	if !m.nested {
		limit, hurry, abandon = m.status.Budget, m.parent.tree.hurry, AbandonAfter
		select {
		case <-hurry: // what stops after the hurried ones still gets to close up
			limit, hurry = min(limit, AbandonAfter), nil
		default:
		}
	}
	select {
	case e := <-exited:
		return m.judge(e, Stopped)
	case <-after(limit):
	case <-hurry:
	case <-work.Done():
	}
	endWork(ErrStopTimeout)
	select {
	case e := <-exited:
		return m.judge(e, TimedOut)
	case <-after(abandon):
		return Abandoned, fmt.Errorf("%w\nit hangs at:\n%s", ErrAbandoned, m.parent.tree.stacks.of(m.status.Path))
	}
}

// judge decides what a service's return means. clean is the state of one that
// stopped when asked.
func (m *member) judge(e exit, clean State) (State, error) {
	switch {
	case e.asked && isCancellation(e.err):
		return clean, nil
	case e.err == nil && (m.MayFinish || m.nested):
		return Finished, nil
	case e.err == nil:
		return Failed, ErrEarlyReturn
	case m.escalates() && errors.As(e.err, new(*Error)):
		return Failed, reported{e.err}
	default:
		return Failed, e.err
	}
}

// escalates reports whether failures below this member go straight past it.
func (m *member) escalates() bool { return m.nested && m.Restart.Max == 0 }

func (m *member) enter(state State, err error) {
	m.status.State, m.status.Since, m.status.Err = state, time.Now(), err
	if m.Name != "" {
		m.parent.tree.emit(Event{Status: m.status})
	}
}

// after is time.After, except that zero means never.
func after(d time.Duration) <-chan time.Time {
	if d == 0 {
		return nil
	}
	return time.After(d)
}
