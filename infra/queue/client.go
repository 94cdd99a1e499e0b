package queue

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/lastcall/lastcall/infra/batch"
)

// MaxPayload is the size in bytes past which a payload is refused.
const MaxPayload = 16 << 20

// ErrUnavailable means that Redis did not confirm a call. The task may have
// been stored all the same.
var ErrUnavailable = errors.New("the queue is unavailable")

var errGroup = errors.New("asynq.Group is not supported: lastcall's workers do not aggregate, so the task would never run")

// A Client enqueues tasks. They inherit the request ID and the trace of the
// context that they are enqueued with.
type Client struct {
	redis   redis.UniversalClient
	queues  []string
	check   PayloadCheck
	asynq   *asynq.Client
	batches batch.Batcher[*draft]
}

// NewClient returns a client on rdb.
func NewClient(rdb redis.UniversalClient) *Client {
	c := &Client{redis: rdb, asynq: asynq.NewClientFromRedisClient(drafter{rdb})}
	c.batches = batch.Batcher[*draft]{Flush: c.store, Size: func(d *draft) int { return len(d.msg) }, Lanes: 3}
	return c
}

// ListQueues has [Client.Stats] list these queues even before they are used.
// The app calls it before it starts.
func (c *Client) ListQueues(names []string) { c.queues = names }

// A PayloadCheck says why a task's handler cannot take its payload. source is the
// type that the payload was encoded from, or nil.
type PayloadCheck func(taskType string, payload []byte, source reflect.Type) error

// CheckPayloads has the client refuse the tasks that fail check. The app calls it
// before setup.
func (c *Client) CheckPayloads(check PayloadCheck) { c.check = check }

// Enqueue stores a task whose payload is encoded as JSON. A []byte is taken as
// it is. It returns once Redis has the task.
func (c *Client) Enqueue(ctx context.Context, taskType string, payload any, opts ...asynq.Option) (*asynq.TaskInfo, error) {
	task, err := NewTask(taskType, payload)
	if err != nil {
		return nil, err
	}
	if _, isRaw := payload.([]byte); isRaw {
		return c.enqueue(ctx, task, nil, opts)
	}
	return c.enqueue(ctx, task, reflect.TypeOf(payload), opts)
}

// EnqueueContext does what the method of [asynq.Client] does.
func (c *Client) EnqueueContext(ctx context.Context, task *asynq.Task, opts ...asynq.Option) (*asynq.TaskInfo, error) {
	return c.enqueue(ctx, task, nil, opts)
}

func (c *Client) enqueue(
	ctx context.Context, task *asynq.Task, source reflect.Type, opts []asynq.Option,
) (*asynq.TaskInfo, error) {
	d := c.draft(ctx, task, source, opts)
	if d.Err != nil {
		return d.Info, d.Err
	}
	r := d.result(c.batches.Do(ctx, d))
	return r.Info, r.Err
}

// A Result is the outcome of enqueueing one task.
type Result struct {
	Info *asynq.TaskInfo
	Err  error
}

// EnqueueMany stores tasks in their order, a thousand to a round trip, and returns
// a result for each. opts apply to them all.
func (c *Client) EnqueueMany(ctx context.Context, tasks []*asynq.Task, opts ...asynq.Option) []Result {
	const window = 4000 // drafts in memory at a time
	results := make([]Result, 0, len(tasks))
	for chunk := range slices.Chunk(tasks, window) {
		drafts, tickets := make([]*draft, len(chunk)), make([]batch.Ticket, len(chunk))
		var last batch.Ticket
		for i, task := range chunk {
			drafts[i] = c.draft(ctx, task, nil, opts)
			if drafts[i].Err == nil {
				last = c.batches.AddAfter(last, drafts[i])
				tickets[i] = last
			}
		}
		for i, d := range drafts {
			if d.Err == nil {
				results = append(results, d.result(tickets[i].Wait(ctx)))
			} else {
				results = append(results, d.Result)
			}
		}
		if last := results[len(results)-1]; errors.Is(last.Err, ErrUnavailable) {
			return append(results, slices.Repeat([]Result{last}, len(tasks)-len(results))...)
		}
	}
	return results
}

// NewTask is [asynq.NewTask] with the payload encoded as by [Client.Enqueue].
func NewTask(taskType string, payload any, opts ...asynq.Option) (*asynq.Task, error) {
	data, isRaw := payload.([]byte)
	if !isRaw && payload != nil {
		var err error
		if data, err = json.Marshal(payload); err != nil {
			return nil, fmt.Errorf("encode the payload of %s: %w", taskType, err)
		}
	}
	return asynq.NewTask(taskType, data, roundUp(opts)...), nil
}

// draft has asynq check and encode a task.
func (c *Client) draft(ctx context.Context, task *asynq.Task, source reflect.Type, opts []asynq.Option) *draft {
	d := &draft{}
	if d.Err = ctx.Err(); d.Err != nil {
		return d
	}
	d.Err = c.checkPayload(task, source)
	if d.Err != nil {
		return d
	}
	d.Info, d.Err = c.asynq.EnqueueContext(context.WithValue(ctx, draftKey{}, d), task, roundUp(opts)...)
	switch {
	case d.Err != nil:
	case d.Info.Group != "":
		d.Result = Result{Err: errGroup}
	case d.msg == nil:
		d.Result = Result{Err: errOtherAsynq}
	default:
		d.inherit(ctx)
	}
	return d
}

func (c *Client) checkPayload(task *asynq.Task, source reflect.Type) error {
	switch {
	case task == nil: // asynq refuses it
		return nil
	case len(task.Payload()) > MaxPayload:
		return fmt.Errorf("the payload of %s has %d bytes; the limit is %d", task.Type(), len(task.Payload()), MaxPayload)
	case c.check == nil:
		return nil
	}
	if err := c.check(task.Type(), task.Payload(), source); err != nil {
		return fmt.Errorf("enqueue %s: %w", task.Type(), err)
	}
	return nil
}

// roundUp guards against asynq, which rounds durations down to the second.
func roundUp(opts []asynq.Option) []asynq.Option {
	for _, opt := range opts {
		if opt == nil || opt.Type() != asynq.TimeoutOpt && opt.Type() != asynq.RetentionOpt {
			continue
		}
		d, _ := opt.Value().(time.Duration)
		with := asynq.Timeout
		if opt.Type() == asynq.RetentionOpt {
			with = asynq.Retention
		}
		opts = append(slices.Clip(opts), with((d + time.Second - 1).Truncate(time.Second))) // the last one wins
	}
	return opts
}
