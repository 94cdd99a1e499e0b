package queue

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"
)

// This file moves time on, for package apptest. Its scripts read whole queues.
//
// asynq's times are whole seconds, and so are the steps by which they are brought nearer.
// ahead is the sum of all steps so far. What it has over a whole second is added to the
// present, so that no task comes due late.

var (
	advanceScript = redis.NewScript(source("advance"))
	nextDueScript = redis.NewScript(source("next_due"))
)

func present(ahead time.Duration) time.Time { return time.Now().Add(ahead % time.Second) }

// NextDue returns how long it is until a task is due, up to most. It is zero if one is running
// or due, and else at least a second, so that time passes for a task that always snoozes.
func (c *Client) NextDue(ctx context.Context, ahead, most time.Duration) (time.Duration, error) {
	reply, err := nextDueScript.Run(ctx, c.redis, nil).Int64Slice()
	if err != nil {
		return 0, err
	}
	busy, earliest := reply[0] == 1, reply[1]
	switch {
	case busy:
		return 0, nil
	case earliest == 0:
		return most, nil
	}
	return min(max(time.Unix(earliest, 0).Sub(present(ahead)), time.Second), most), nil
}

// Advance brings all that tasks wait for nearer by step.
func (c *Client) Advance(ctx context.Context, ahead, step time.Duration) error {
	seconds := int64((ahead+step)/time.Second - ahead/time.Second)
	return advanceScript.Run(ctx, c.redis, nil, seconds, step.Milliseconds()).Err()
}

// ForwardDue makes the tasks that are due pending, as a worker would within a second.
func (c *Client) ForwardDue(ctx context.Context, ahead time.Duration) error {
	names, err := c.Inspector().Queues()
	if err != nil {
		return err
	}
	const recovering, auditing = false, false
	args := []any{present(ahead).Unix() + 1, time.Now().UnixNano(), recovering, auditing} // the second is over
	for _, name := range names {
		args = append(args, name)
	}
	for {
		counts, err := upkeepScript.Run(ctx, c.redis, nil, args...).Int64Slice()
		if err != nil || counts[0] == 0 {
			return err
		}
	}
}
