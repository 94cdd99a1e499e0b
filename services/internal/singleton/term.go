package singleton

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lastcall/lastcall/infra/logging"
	"github.com/lastcall/lastcall/infra/wait"
	"github.com/lastcall/lastcall/supervisor"
)

// errLost is the cause of a service's context that ended for the lease's sake.
var errLost = errors.New("the singleton's lease is lost, or about to lapse")

// logWithin is how long an exit waits for its line to be written.
const logWithin = 100 * time.Millisecond

// A term is one wait for the lease, and one run of the service under it.
//
// Nothing that renews the lease or stops the service waits for the log's reader.
type term struct {
	lease  lease
	child  supervisor.Child
	log    *slog.Logger
	outage *logging.Outage

	confirmed atomic.Pointer[time.Time] // when the last call was sent that extended the lease
	revoked   chan struct{}             // closed if Postgres says that the lease is gone

	stop, endWork context.CancelCauseFunc // the service's two contexts
	lost          atomic.Bool             // it was stopped for the lease's sake
}

func (t *term) confirm(sent time.Time) { t.confirmed.Store(&sent) }

// until is the time left before the lease has gone unconfirmed for so long.
func (t *term) until(silence time.Duration) time.Duration {
	if wait.IsClosed(t.revoked) {
		return 0
	}
	return silence - time.Since(*t.confirmed.Load())
}

// serve runs the service. again says that it was stopped for the lease's sake,
// and that the replica should stand by.
func (t *term) serve(tree context.Context) (again bool, err error) {
	ctx, stop := context.WithCancelCause(tree)
	defer stop(nil)
	work, endWork := context.WithCancelCause(supervisor.Work(tree))
	defer endWork(nil)
	t.stop = stop
	t.endWork = endWork
	t.revoked = make(chan struct{})

	// running outlives this call if the service is abandoned, and so do the keepers.
	running, returned := context.WithCancel(context.WithoutCancel(tree))
	var keepers sync.WaitGroup
	keepers.Go(func() { t.renew(running) })
	keepers.Go(func() { t.guard(running) })
	service := supervisor.Func(func(ctx context.Context, ready func()) (err error) {
		defer func() {
			if !errors.Is(err, supervisor.ErrAbandoned) { // or a child of it still runs
				returned()
			}
		}()
		t.log.Info("singleton active")
		if ctx.Err() != nil { // the log's reader has kept it waiting
			return nil
		}
		return t.child.Service.Run(ctx, ready)
	})

	ready := t.limitStart(ctx)
	err = supervisor.RunWithin(ctx, work, service, ready)
	ready()
	if errors.Is(err, supervisor.ErrAbandoned) {
		return false, err
	}
	keepers.Wait()
	if err := t.release(tree); err != nil {
		t.log.Warn("a singleton's lease could not be released, and has to expire", "error", err)
	}
	if !t.lost.Load() {
		return false, err
	}
	// An error is likely the outage's doing, and no reason to stop the API.
	t.log.Warn("singleton stopped, as its lease is lost or about to lapse", "returned", err)
	return true, nil
}

// limitStart fails the service unless ready is called within its StartTimeout.
func (t *term) limitStart(ctx context.Context) (ready func()) {
	limit := t.child.StartTimeout
	if limit == 0 {
		return func() {}
	}
	late := time.AfterFunc(limit, func() {
		if ctx.Err() == nil {
			supervisor.Fail(ctx, fmt.Errorf("%w (%v)", supervisor.ErrStartTimeout, limit))
		}
	})
	return func() { late.Stop() }
}

// renew extends the lease for as long as the service runs.
func (t *term) renew(running context.Context) {
	for rest := renewEvery; wait.For(running, rest); {
		sent := time.Now()
		held, err := t.lease.renew(running)
		switch {
		case running.Err() != nil:
			return
		case err != nil:
			rest = askEvery
		case held:
			t.confirm(sent)
			rest = renewEvery
		default:
			close(t.revoked)
			return
		}
		go t.outage.Note(err)
	}
}

// guard sees to it that the service has ended before the lease does.
func (t *term) guard(running context.Context) {
	if !t.awaitSilence(running, stopAfter) {
		return
	}
	t.lost.Store(true)
	t.stop(errLost)

	drain := t.until(endWorkAfter)
	if limit := t.child.StopTimeout; limit > 0 {
		drain = min(drain, limit)
	}
	if !wait.ForOr(running, drain, t.revoked) {
		return
	}
	t.endWork(supervisor.ErrStopTimeout)

	// A process that wakes with its lease gone is past every time at once. Its
	// service still gets a moment, as an exit would drop the API's requests.
	if !wait.For(running, supervisor.AbandonAfter) || !t.awaitSilence(running, exitAfter) {
		return
	}
	if running.Value(noExitKey{}) != nil {
		return
	}
	go t.log.Error("exiting at once: a singleton still runs, and another replica may start it")
	time.Sleep(logWithin)
	os.Exit(1)
}

type noExitKey struct{}

// WithoutExit is for an app that runs inside a test. A singleton that will not
// stop still fails its tree, but does not end the process with all other tests.
func WithoutExit(ctx context.Context) context.Context {
	return context.WithValue(ctx, noExitKey{}, true)
}

// awaitSilence returns once the lease is gone, or has not been confirmed for so
// long. It reports whether the service still runs.
func (t *term) awaitSilence(running context.Context, silence time.Duration) bool {
	for t.until(silence) > 0 && running.Err() == nil {
		wait.ForOr(running, t.until(silence), t.revoked)
	}
	return running.Err() == nil
}

// release lets another replica start at once, and not when the lease expires. A slow
// Postgres may use what is left of the drain's time.
func (t *term) release(tree context.Context) error {
	call, cancel := withLastCall(supervisor.Work(tree))
	defer cancel()
	return t.lease.release(call)
}

// withLastCall returns a context that ends lastCallWithin after ctx.
func withLastCall(ctx context.Context) (context.Context, context.CancelFunc) {
	call, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(lastCallWithin, cancel) })
	return call, func() {
		stop()
		cancel()
	}
}
