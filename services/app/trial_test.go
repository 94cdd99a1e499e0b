package app

import (
	"context"
	"errors"
	"os/exec"
	"testing"
	"time"

	"github.com/lastcall/lastcall/supervisor"
	"github.com/lastcall/lastcall/supervisor/process"
)

// sidecarReadyAfter returns a sidecar whose Ready fails so many times.
func sidecarReadyAfter(failures int) process.Service {
	return process.Service{
		Command: func() (*exec.Cmd, error) { return exec.Command("sleep", "600"), nil },
		Ready: func(context.Context) error {
			if failures == 0 {
				return nil
			}
			failures--
			return errors.New("connection refused")
		},
	}
}

func TestOnlyASidecarThatMayHaveBeenAnsweredForNeedsATrial(t *testing.T) {
	t.Parallel()
	type services = []supervisor.Service
	for name, c := range map[string]struct {
		services services
		want     time.Duration
	}{
		"no sidecar":          {services{Closer("", func() {}).Service}, 0},
		"not ready at first":  {services{sidecarReadyAfter(1), new(sidecarReadyAfter(2))}, 0},
		"ready at once":       {services{sidecarReadyAfter(0)}, sidecarTrial},
		"a pointer":           {services{new(sidecarReadyAfter(0))}, sidecarTrial},
		"the first of two":    {services{sidecarReadyAfter(0), sidecarReadyAfter(1)}, sidecarTrial},
		"with no Ready given": {services{process.Service{Command: sidecarReadyAfter(0).Command}}, sidecarTrial},
	} {
		var members children
		for i, service := range c.services {
			members = append(members, supervisor.Child{Name: string(rune('a' + i)), Service: service})
		}
		var trial trial
		trial.watch(members)
		ctx, stop := context.WithCancel(t.Context())
		err := supervisor.Sequence(members...).Run(ctx, stop)
		if got := trial.length(); err != nil || got != c.want {
			t.Errorf("%s: a trial of %v, want %v; error: %v", name, got, c.want, err)
		}
	}
}
