package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/lastcall/lastcall/services/api"
	"github.com/lastcall/lastcall/services/internal/executor"
	"github.com/lastcall/lastcall/services/internal/jobstore"
)

// ErrDraining means that [Client.Wait] gave up, as this process is shutting down.
var ErrDraining = errors.New("this process is shutting down")

// Wait returns the job once it has completed, failed for good or been cancelled, in
// whatever process. The error is then nil: look at the status. It holds no connection,
// and waits through an outage of Postgres.
//
// If ctx ends first, it returns ctx's error. If ctx is a request's or a handler's, a drain
// ends the wait at once with [ErrDraining], which hands that handler's work back. With
// either error comes the job as Wait last saw it, or a zero one.
func (c *Client) Wait(ctx context.Context, id string) (Job, error) {
	draining := cmp.Or(executor.Draining(ctx), api.Draining(ctx))
	job, err := c.store().Wait(ctx, id, draining)
	if errors.Is(err, jobstore.ErrStopped) {
		err = leaveForDrain(ctx)
	}
	return Job(job), err
}

func leaveForDrain(ctx context.Context) error {
	if _, inHandler := executor.InfoOf(ctx); !inHandler {
		return ErrDraining
	}
	reason := fmt.Errorf("%w: %w", ErrDraining, executor.ErrYield)
	if claim, err := jobstore.ClaimOf(ctx); err == nil {
		return claim.LeaveFrom(ctx, reason)
	}
	return reason
}
