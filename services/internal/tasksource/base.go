package tasksource

import "context"

// A base is what the server derives one task's context from. To end it has the
// server count the run as failed, with no result from its handler.
type base struct {
	context.Context
	fail context.CancelFunc
	last context.Context // of the task that it served before
}

type baseKey struct{}

func (b *base) Value(key any) any {
	if key == (baseKey{}) {
		return b
	}
	return b.Context.Value(key)
}

func baseOf(task context.Context) *base {
	b, _ := task.Value(baseKey{}).(*base)
	return b
}

// bases gives each task a base of its own. Hardly any is ever ended, so they are used
// again, which saves a twentieth of a task's time.
type bases struct {
	root context.Context
	used chan *base
}

func newBases(root context.Context, concurrency int) bases {
	return bases{root: root, used: make(chan *base, 2*concurrency)}
}

func (all bases) next() context.Context {
	growStack(0)
	select {
	case b := <-all.used:
		if b.Err() == nil && b.last.Err() != nil { // else the server may not be done with that task
			return b
		}
	default:
	}
	ctx, fail := context.WithCancel(all.root)
	return &base{Context: ctx, fail: fail}
}

// recycle takes back the base of a task whose handler has returned.
func (all bases) recycle(task context.Context) {
	b := baseOf(task)
	b.last = task
	select {
	case all.used <- b:
	default:
	}
}

// growStack is [executor.GrowStack] for the goroutine that settles a task, which
// needs half as much.
//
//go:noinline
func growStack(i int) byte {
	var frame [6 << 10]byte
	return frame[i]
}
