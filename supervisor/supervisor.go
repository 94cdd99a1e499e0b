package supervisor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// A Supervisor is a [Service] made of other services. It is ready when they
// all are, and finishes if they all do.
type Supervisor struct {
	children []Child
	ordered  bool
}

// Group starts its children together and drains them together, each against
// its own timeout.
func Group(children ...Child) *Supervisor {
	return &Supervisor{children: slices.Clone(children)}
}

// Sequence starts each child once the one before it is ready, and stops each
// once the one after it has returned or been abandoned.
func Sequence(children ...Child) *Supervisor {
	return &Supervisor{children: slices.Clone(children), ordered: true}
}

// Budget is the time that the children may take to stop: the largest of their
// timeouts for a Group, the sum for a Sequence. A child that overruns its
// timeout adds up to [AbandonAfter].
func (s *Supervisor) Budget() time.Duration {
	var total time.Duration
	for _, c := range s.children {
		if s.ordered {
			total += c.budget()
		} else {
			total = max(total, c.budget())
		}
	}
	return total
}

// Run runs the children until ctx ends or one of them fails, then stops them.
// It returns every failure as an [*Error], joined, with the cause first.
func (s *Supervisor) Run(ctx context.Context, ready func()) error {
	if err := s.validate(map[string]bool{}); err != nil {
		return err
	}
	parent := scopeOf(ctx)
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	closing, beginClosing := context.WithCancel(parent.closing)
	defer beginClosing()
	group, ctx := errgroup.WithContext(ctx) // ends too once every child has returned
	context.AfterFunc(ctx, beginClosing)

	// A nested supervisor passes a failure up, and keeps its other children
	// running until its turn to stop: those after it may depend on them.
	failed := &failures{then: parent.escalate}
	if parent.escalate == nil {
		failed.then = func(*Error) { beginClosing(); stop() }
	}

	var members []*member
	starting := func() bool { return ctx.Err() == nil && closing.Err() == nil }
	for _, child := range s.children {
		if !starting() {
			break
		}
		m := newMember(closing, child, parent, failed.add)
		members = append(members, m)
		group.Go(func() error {
			if err := m.supervise(context.WithoutCancel(ctx)); parent.escalate == nil {
				return err
			}
			return nil
		})
		if s.ordered {
			m.awaitReady()
		}
	}
	for _, m := range members {
		m.awaitReady()
	}
	if starting() {
		ready()
	}

	returned := make(chan struct{})
	go func() {
		defer close(returned)
		_ = group.Wait() // it keeps only the first error
	}()
	<-ctx.Done()
	beginClosing()
	for _, m := range slices.Backward(members) {
		close(m.stop)
		if s.ordered {
			<-m.done
		}
	}
	<-returned
	return errors.Join(failed.all...)
}

// validate checks the whole tree before any of it starts.
func (s *Supervisor) validate(taken map[string]bool) error {
	for _, c := range s.children {
		nested, isNested := c.Service.(*Supervisor)
		switch {
		case c.Service == nil:
			return fmt.Errorf("child %q has no service", c.Name)
		case c.Name == "" && !isNested:
			return fmt.Errorf("a child (%T) has no name", c.Service)
		case taken[c.Name]:
			return fmt.Errorf("two children are named %q", c.Name)
		case c.StartTimeout < 0 || c.StopTimeout < 0:
			return fmt.Errorf("child %q has a negative timeout", c.Name)
		}
		if c.Name != "" {
			taken[c.Name] = true
		}
		if !isNested {
			continue
		}
		below := taken
		if c.Name != "" {
			below = map[string]bool{}
		}
		if err := nested.validate(below); err != nil {
			return err
		}
	}
	return nil
}

// failures collects the errors of one run, in the order they happened.
type failures struct {
	then func(*Error)

	mu  sync.Mutex
	all []error
}

func (f *failures) add(err *Error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.all = append(f.all, err)
	f.then(err) // last, so that the cause is on record before its consequences
}
