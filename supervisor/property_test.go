package supervisor_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/lastcall/lastcall/supervisor"
)

// A node is a random service or supervisor, and the record of what it did.
type node struct {
	child   Child
	path    string
	ordered bool
	kids    []*node
	hangs   bool

	started, ready, asked, returned, failed time.Time
}

type forest struct {
	*rand.Rand
	mu      sync.Mutex
	release chan struct{}
}

// span is random to the nanosecond, so that no two things happen at once.
func (f *forest) span(limit time.Duration) time.Duration {
	return 1 + time.Duration(f.Int64N(int64(limit)))
}

func (f *forest) stamp(at *time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	*at = time.Now()
}

func (f *forest) grow(parent, name string, depth int) *node {
	n := &node{path: strings.TrimPrefix(parent+"/"+name, "/")}
	if depth > 0 && (parent == "" || f.IntN(2) == 0) {
		var children []Child
		for i := range 1 + f.IntN(4) {
			kid := f.grow(n.path, fmt.Sprint(i), depth-1)
			n.kids, children = append(n.kids, kid), append(children, kid.child)
		}
		n.child = Child{Name: name, Service: Group(children...)}
		if n.ordered = f.IntN(2) == 0; n.ordered {
			n.child.Service = Sequence(children...)
		}
		return n
	}
	startIn, failIn, stopIn, fate := f.span(sec), f.span(20*sec), f.span(4*sec), f.IntN(20)
	n.hangs = fate == 0
	n.child = Child{Name: name, StopTimeout: f.span(4 * sec), Service: Func(func(ctx context.Context, ready func()) error {
		f.stamp(&n.started)
		defer f.stamp(&n.returned)
		var failure <-chan time.Time
		if fate >= 1 && fate <= 3 {
			failure = time.After(failIn)
		}
		for up := time.After(startIn); ctx.Err() == nil; {
			select {
			case <-up:
				f.stamp(&n.ready)
				ready()
			case <-failure:
				f.stamp(&n.failed)
				if fate == 3 {
					panic("boom")
				}
				return []error{nil, errBoom}[fate-1]
			case <-ctx.Done():
			}
		}
		f.stamp(&n.asked)
		if n.hangs {
			<-f.release
		}
		select {
		case <-time.After(stopIn):
		case <-Work(ctx).Done():
		}
		return ctx.Err()
	})}
	return n
}

func (n *node) leaves() (all []*node) {
	if n.kids == nil {
		return []*node{n}
	}
	for _, kid := range n.kids {
		all = append(all, kid.leaves()...)
	}
	return all
}

// gone is when the tree stopped waiting for a leaf.
func (n *node) gone() time.Time {
	if n.hangs && !n.asked.IsZero() {
		return n.asked.Add(n.child.StopTimeout + AbandonAfter)
	}
	return n.returned
}

// check verifies the order below n, which was told to stop at the given time.
// It returns when the last of n's services was gone.
func (n *node) check(t *testing.T, told time.Time) time.Time {
	if n.kids == nil {
		if !n.asked.IsZero() && !n.asked.Equal(told) {
			t.Errorf("%s was asked to stop at %v, want %v", n.path, n.asked, told)
		}
		if !n.asked.IsZero() && !n.hangs && n.returned.Sub(n.asked) > n.child.StopTimeout {
			t.Errorf("%s: Work outlived the timeout", n.path)
		}
		if n.gone().After(told) {
			return n.gone()
		}
		return told
	}
	last := told
	for i := len(n.kids) - 1; i >= 0; i-- {
		at := told
		if n.ordered {
			at = last
		}
		for _, leaf := range n.kids[i].leaves() {
			if n.ordered && i > 0 && !leaf.started.IsZero() {
				for _, before := range n.kids[i-1].leaves() {
					if before.ready.IsZero() || before.ready.After(leaf.started) {
						t.Errorf("%s started before %s was ready", leaf.path, before.path)
					}
				}
			}
		}
		if gone := n.kids[i].check(t, at); gone.After(last) {
			last = gone
		}
	}
	return last
}

// synctest fails the test if any goroutine outlives it.
func TestRandomTrees(t *testing.T) {
	for seed := range uint64(400) {
		synctest.Test(t, func(t *testing.T) {
			f := &forest{Rand: rand.New(rand.NewPCG(seed, 1)), release: make(chan struct{})}
			defer close(f.release)
			root := f.grow("", "app", 3)
			tree, signalIn := root.child.Service.(*Supervisor), f.span(15*sec)
			told := time.Now().Add(signalIn)
			r := run(tree, term(signalIn))

			f.mu.Lock()
			defer f.mu.Unlock()
			cause, failures := "", 0
			for _, leaf := range root.leaves() {
				if !leaf.failed.IsZero() && leaf.failed.Before(told) {
					told, cause = leaf.failed, leaf.path
				}
				if !leaf.failed.IsZero() || leaf.hangs && !leaf.started.IsZero() {
					failures++
					want(t, leaf.path+" is named", strings.Contains(fmt.Sprint(r.Err), leaf.path+": "), true)
				}
				want(t, leaf.path+" skipped", r.of(leaf.path).State == Skipped, leaf.started.IsZero())
			}
			want(t, "failed", r.Err != nil, failures > 0)
			if first, ok := errors.AsType[*Error](r.Err); ok && cause != "" {
				want(t, "cause", first.Path, cause)
			}
			want(t, "end", time.Now().Equal(root.check(t, told)), true)
			if bound := tree.Budget() + time.Duration(failures)*AbandonAfter; time.Since(told) > bound {
				t.Errorf("took %v to stop, bound %v", time.Since(told), bound)
			}
			if t.Failed() {
				t.Fatalf("seed %d", seed)
			}
		})
	}
}
