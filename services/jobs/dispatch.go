package jobs

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/hibiken/asynq"
	"github.com/lib/pq"

	"github.com/lastcall/lastcall/infra/logging"
)

// DeliveryType is the type of the tasks that carry jobs.
const DeliveryType = "lastcall:job"

const (
	pageSize     = 1000
	quickestPoll = 4 * time.Millisecond
	slowestPoll  = 500 * time.Millisecond
)

// A delivery is one sending of a job to Redis. The task's ID holds the job's
// and the number, and its payload is the job's type.
type delivery struct {
	ID     string `db:"id"`
	Type   string `db:"type"`
	Queue  string `db:"queue"`
	Number int64  `db:"delivery"`
}

func (d delivery) taskID() string { return "job:" + d.ID + ":" + strconv.FormatInt(d.Number, 10) }

func parseDelivery(taskID string) (d delivery, ok bool) {
	id, number, _ := strings.Cut(strings.TrimPrefix(taskID, "job:"), ":")
	n, err := strconv.ParseInt(number, 10, 64)
	return delivery{ID: id, Number: n}, err == nil && len(id) == 36 && uuid.Validate(id) == nil
}

// send puts deliveries in Redis. A reconciler finds any that do not arrive.
func (c *Client) send(ctx context.Context, deliveries []delivery) error {
	tasks := make([]*asynq.Task, len(deliveries))
	for i, d := range deliveries {
		tasks[i] = asynq.NewTask(DeliveryType, []byte(d.Type), asynq.Queue(d.Queue), asynq.TaskID(d.taskID()), asynq.Timeout(maxTimeout))
	}
	for _, r := range c.queue.EnqueueMany(ctx, tasks) {
		if r.Err != nil && !errors.Is(r.Err, asynq.ErrTaskIDConflict) {
			return r.Err
		}
	}
	return nil
}

// forward sends the jobs that this process has just submitted.
func (c *Client) forward(work context.Context, stop <-chan struct{}) {
	outage := logging.Outage{Log: c.log, What: "sending jobs to Redis"}
	for {
		var next []delivery
		select {
		case next = <-c.outgoing:
		case <-stop:
			if len(c.outgoing) == 0 || work.Err() != nil {
				return
			}
		}
		for len(c.outgoing) > 0 && len(next) < pageSize {
			next = append(next, <-c.outgoing...)
		}
		outage.Note(c.send(work, next))
	}
}

// dispatch sends the jobs that are due, until ctx ends. It polls ever more
// slowly while it finds nothing.
func (c *Client) dispatch(ctx context.Context, wake <-chan struct{}) {
	outage := logging.Outage{Log: c.log, What: "dispatching jobs"}
	for wait := slowestPoll; ; {
		n, err := c.dispatchPage(ctx)
		switch {
		case ctx.Err() != nil:
			return
		case !outage.Note(err):
			wait = slowestPoll
		case n == pageSize:
			continue
		case n > 0:
			wait = quickestPoll
		default:
			wait = min(2*wait, slowestPoll)
		}
		select {
		case <-time.After(wait):
		case <-wake:
			wait = quickestPoll / 2
		case <-ctx.Done():
			return
		}
	}
}

// dispatchPage does not wait for its commit to reach the disk. If a crash
// undoes that, the same delivery is sent again, and is claimed once.
func (c *Client) dispatchPage(ctx context.Context) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	var due []delivery
	err := c.pool.Own.SelectContext(ctx, &due, `
		UPDATE lastcall_jobs SET queued_at = now(), delivery = delivery + 1
		WHERE id = ANY (ARRAY(
			SELECT id FROM lastcall_jobs WHERE status <> 'running' AND finished_at IS NULL AND queued_at IS NULL AND run_at <= now()
			ORDER BY run_at LIMIT $1 FOR UPDATE SKIP LOCKED))
		AND (SELECT set_config('synchronous_commit', 'off', true)) = 'off'
		RETURNING id, type, queue, delivery`, pageSize)
	if err != nil {
		return 0, err
	}
	slices.SortFunc(due, func(a, b delivery) int { return strings.Compare(a.ID, b.ID) })
	return len(due), c.send(ctx, due)
}

func keysOf(deliveries []delivery) (ids pq.StringArray, numbers pq.Int64Array) {
	for _, d := range deliveries {
		ids, numbers = append(ids, d.ID), append(numbers, d.Number)
	}
	return ids, numbers
}
