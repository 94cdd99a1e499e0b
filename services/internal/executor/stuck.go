package executor

import (
	"context"
	"fmt"
	"runtime/pprof"
	"strings"
	"sync"
	"time"

	"github.com/lastcall/lastcall/infra/wait"
)

const (
	// overrun is how long a handler may go on after its context has ended.
	overrun    = 5 * time.Second
	watchEvery = 250 * time.Millisecond

	// jammedFor is how long stuck handlers may hold every slot, or all that a queue
	// may take. The worker then fails, as only a new process is rid of them.
	jammedFor = time.Minute
)

// stuckHandlers counts the handlers that ignore their contexts. Go cannot end
// them, so their work moves on without them. As many as there are slots give
// theirs up, and the rest keep theirs: at most twice the concurrency is alive.
type stuckHandlers struct {
	fail func(error)

	mu      sync.Mutex
	spared  int
	holding int
	jams    map[string]*jam // by queue; that of "" is for the whole worker

	dumpMu   sync.Mutex
	dumpedAt time.Time
	stacks   map[string]string // by the number of their run
}

// A jam counts the slots that stuck handlers hold, of so many.
type jam struct {
	what       string
	held, size int
	timer      *time.Timer
}

func newJams(concurrency int, queueLimits map[string]int) map[string]*jam {
	jams := map[string]*jam{"": {what: "every slot", size: concurrency}}
	for queue, limit := range queueLimits {
		jams[queue] = &jam{what: fmt.Sprintf("every slot of the queue %q", queue), size: limit}
	}
	return jams
}

func (j *jam) hold(fail func(error)) {
	j.held++
	if j.held == j.size {
		j.timer = time.AfterFunc(jammedFor, func() {
			fail(fmt.Errorf("handlers that ignore their contexts have held %s for %v", j.what, jammedFor))
		})
	}
}

func (j *jam) letGo() {
	j.held--
	if j.timer != nil {
		j.timer.Stop()
	}
}

// jams are those that the run's slot counts in.
func (r *run) jams() []*jam {
	all := r.executor.stuck.jams
	if ofQueue := all[r.Queue]; ofQueue != nil && r.Queue != "" {
		return []*jam{all[""], ofQueue}
	}
	return []*jam{all[""]}
}

// Stuck is the number of handlers that still run, though they were left behind.
func (e *Executor) Stuck() int {
	e.stuck.mu.Lock()
	defer e.stuck.mu.Unlock()
	return e.stuck.spared + e.stuck.holding
}

func (e *Executor) watch(r *run) {
	e.watchedMu.Lock()
	defer e.watchedMu.Unlock()
	e.watched[r] = struct{}{}
}

func (e *Executor) unwatch(r *run) {
	e.watchedMu.Lock()
	defer e.watchedMu.Unlock()
	delete(e.watched, r)
}

// watchdog looks for stuck handlers until ctx ends.
func (e *Executor) watchdog(ctx context.Context) {
	for wait.For(ctx, watchEvery) {
		e.leaveBehindAfter(overrun)
	}
}

// leaveBehindAfter gives up on the handlers whose contexts were seen to have
// ended so long ago.
func (e *Executor) leaveBehindAfter(patience time.Duration) {
	e.watchedMu.Lock()
	defer e.watchedMu.Unlock()
	for r := range e.watched {
		if r.ctx.Err() == nil {
			continue
		}
		if r.toldAt.IsZero() {
			r.toldAt = time.Now()
		}
		if time.Since(r.toldAt) >= patience {
			delete(e.watched, r)
			go r.leaveBehind()
		}
	}
}

func (r *run) leaveBehind() {
	e, s := r.executor, &r.executor.stuck
	s.mu.Lock()
	if !r.ended.CompareAndSwap(false, true) {
		s.mu.Unlock()
		return
	}
	spared := s.spared < e.Concurrency
	r.spared = spared
	if spared {
		s.spared++
	} else {
		s.holding++
		for _, j := range r.jams() {
			j.hold(s.fail)
		}
	}
	s.mu.Unlock()

	// A dump takes time, which the end of a drain does not have.
	fault := &Fault{TimedOut: r.hasTimedOut()}
	if fault.TimedOut {
		fault.Stack = s.stackOf(r)
	}
	fault.Err = fmt.Errorf("its handler had not returned %v after its context ended: %w", overrun, context.Cause(r.ctx))
	r.end(fault)
	if spared {
		r.Release()
	}
	e.Log.WarnContext(r.ctx, "handler ignores its context", "keeps_its_slot", !spared, "stack", s.stackOf(r))
}

// returnLate is called when a handler that was left behind returns after all.
func (r *run) returnLate() {
	s := &r.executor.stuck
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.spared {
		s.spared--
		return
	}
	s.holding--
	for _, j := range r.jams() {
		j.letGo()
	}
	r.Release()
}

// stackOf finds a run's goroutines by their label. Handlers that get stuck
// together share one dump.
func (s *stuckHandlers) stackOf(r *run) string {
	s.dumpMu.Lock()
	defer s.dumpMu.Unlock()
	if time.Since(s.dumpedAt) > time.Second {
		var dump strings.Builder
		_ = pprof.Lookup("goroutine").WriteTo(&dump, 1) // a Builder takes every write
		s.dumpedAt = time.Now()
		s.stacks = map[string]string{}
		for stack := range strings.SplitSeq(dump.String(), "\n\n") {
			_, rest, _ := strings.Cut(stack, `"run":"`)
			number, rest, _ := strings.Cut(rest, `"`)
			if _, frames, ok := strings.Cut(rest, "\n"); ok {
				s.stacks[number] += frames + "\n\n"
			}
		}
	}
	return strings.TrimSpace(s.stacks[r.number])
}
