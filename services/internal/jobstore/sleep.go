package jobstore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lastcall/lastcall/services/internal/executor"
)

// maxSleep is the executor's longest delay.
const maxSleep = 100 * 365 * 24 * time.Hour

// Sleep returns nil once d has passed since the job first came here. Until then it ends the run.
func (c *Claim) Sleep(ctx context.Context, name string, d time.Duration) error {
	return c.withName(ctx, name, func() error {
		stored, found, err := c.earlierStep(ctx, name)
		if err == nil && !found {
			stored, err = c.beginSleep(ctx, name, min(d, maxSleep))
		}
		switch {
		case err != nil:
			return err
		case !stored.isSleep():
			return fmt.Errorf("sleep %q: an earlier run stored a step under this name", name)
		case time.Until(stored.wakeAt) > 0:
			return c.LeaveFrom(ctx, asleep{name, stored.wakeAt})
		}
		return nil
	})
}

func (c *Claim) beginSleep(ctx context.Context, name string, d time.Duration) (storedStep, error) {
	d = max(d, 0)
	err := c.storeStep(ctx, stepWrite{name: name, sleep: d})
	if errors.Is(err, errNotStored) {
		return c.readStep(ctx, name)
	}
	return storedStep{wakeAt: time.Now().Add(d)}, err
}

// asleep is why a run ends whose job sleeps.
type asleep struct {
	name   string
	wakeAt time.Time
}

func (a asleep) Error() string {
	return fmt.Sprintf("asleep in %q until %s", a.name, a.wakeAt.UTC().Format(time.RFC3339))
}

// Unwrap is a snooze for the time that is left, as the handler may take a while to return.
// An outcome's delay is cut to whole milliseconds, and must not end too soon.
func (a asleep) Unwrap() error {
	return executor.Snooze(max(time.Until(a.wakeAt), 0) + time.Millisecond)
}
