package singleton

import (
	"context"
	"sync"
	"time"

	"github.com/lastcall/lastcall/infra/wait"
)

// standBy asks for the lease until it has it, or ctx ends.
func (t *term) standBy(ctx context.Context) (taken bool) {
	// A take that was cut short could still commit after the release, and leave
	// the lease with a process that has gone.
	calls, cancel := withLastCall(ctx)
	defer cancel()

	announce := sync.OnceFunc(func() { t.log.Info("singleton on standby") })
	mayHold := false
	for ctx.Err() == nil {
		sent := time.Now()
		held, err := t.lease.take(calls)
		mayHold = held || err != nil
		if ctx.Err() != nil {
			break
		}
		t.outage.Note(err)
		if held && time.Since(sent) < callTimeout { // or the process was suspended, and the answer is stale
			t.confirm(sent)
			return true
		}
		announce()
		wait.For(ctx, askEvery)
	}
	if mayHold {
		_ = t.release(ctx) // most likely there was nothing to release
	}
	return false
}
