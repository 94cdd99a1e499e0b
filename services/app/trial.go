package app

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/lastcall/lastcall/supervisor"
	"github.com/lastcall/lastcall/supervisor/process"
)

// sidecarTrial is the time for a sidecar to find that its port is taken.
const sidecarTrial = time.Second

// A trial is how long a process that is ready must last before it replaces another.
//
// If the two have sidecars at one address, the old sidecar answers the new one's
// Ready, and does so from the first call. A Ready that fails at first has shown
// that nothing else answers it, so only one that never fails calls for a trial.
//
// Ready is not tried ahead of the start, as it may wait for the process, or use its pid.
type trial struct {
	needed atomic.Bool
}

func (t *trial) length() time.Duration {
	if t.needed.Load() {
		return sidecarTrial
	}
	return 0
}

// watch has the sidecars among members tell t how they got ready.
func (t *trial) watch(members children) {
	for i, child := range members {
		switch sidecar := child.Service.(type) {
		case process.Service:
			members[i].Service = t.watched(&sidecar)
		case *process.Service:
			members[i].Service = t.watched(sidecar)
		}
	}
}

func (t *trial) watched(sidecar *process.Service) supervisor.Func {
	return func(ctx context.Context, ready func()) error {
		service := *sidecar
		hasFailed := false
		if probe := service.Ready; probe != nil {
			service.Ready = func(ctx context.Context) error {
				err := probe(ctx)
				hasFailed = hasFailed || err != nil
				return err
			}
		}
		return service.Run(ctx, func() {
			if !hasFailed {
				t.needed.Store(true)
			}
			ready()
		})
	}
}
