package queue

import (
	"context"
	"fmt"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/lastcall/lastcall/infra/logging"
)

// enqueueTimeout bounds one batch, with its second try.
const enqueueTimeout = 2 * time.Second

var enqueueScript = redis.NewScript(source("enqueue"))

// A draft is what asynq would have sent to Redis for one task.
type draft struct {
	Result
	msg       []byte
	due       int64 // zero is now
	uniqueKey string
	uniqueTTL int
	stored    byte // what the script said
}

type draftKey struct{}

// A drafter is the Redis client of asynq's client. It fills in the draft in
// the call's context, and reports success.
type drafter struct{ redis.UniversalClient }

func (drafter) SAdd(context.Context, string, ...any) *redis.IntCmd { return redis.NewIntResult(0, nil) }

func (drafter) EvalSha(ctx context.Context, sha string, keys []string, args ...any) *redis.Cmd {
	d, _ := ctx.Value(draftKey{}).(*draft)
	d.read(sha, keys, args)
	return reply(int64(1))
}

// read takes the arguments of a script, and reports whether it is one that enqueues.
func (d *draft) read(sha string, keys []string, args []any) bool {
	switch sha {
	case shaEnqueue:
		d.msg, _ = args[0].([]byte)
	case shaSchedule:
		d.msg, _ = args[0].([]byte)
		d.due, _ = args[1].(int64)
	case shaEnqueueUnique:
		d.uniqueKey = keys[0]
		d.uniqueTTL, _ = args[1].(int)
		d.msg, _ = args[2].([]byte)
	case shaScheduleUnique:
		d.uniqueKey = keys[0]
		d.uniqueTTL, _ = args[1].(int)
		d.due, _ = args[2].(int64)
		d.msg, _ = args[3].([]byte)
	}
	return d.msg != nil
}

// inherit adds the context's tags as headers, where the task has none of its own.
func (d *draft) inherit(ctx context.Context) {
	for name, value := range logging.TagsOf(ctx).Headers {
		if _, own := d.Info.Headers[name]; !own {
			d.msg = appendHeader(d.msg, name, value)
		}
	}
}

// result takes the error of the draft's batch.
func (d *draft) result(err error) Result {
	switch {
	case err != nil:
		return Result{Err: err}
	case d.stored == 't':
		return Result{Err: asynq.ErrTaskIDConflict}
	case d.stored == 'd':
		return Result{Err: asynq.ErrDuplicateTask}
	}
	return d.Result
}

// store sends one batch. If the connection breaks it sends it once more, and
// gets the first results if the first try had arrived.
func (c *Client) store(drafts []*draft) error {
	ctx, cancel := context.WithTimeout(context.Background(), enqueueTimeout)
	defer cancel()
	receipt := []string{"lastcall:enqueued:" + newToken()}
	args := append(make([]any, 0, 1+4*len(drafts)), time.Now().UnixNano())
	for _, d := range drafts {
		terms := ""
		if d.due != 0 || d.uniqueKey != "" {
			terms = fmt.Sprintf("%d %d %s", d.due, max(d.uniqueTTL, 1), d.uniqueKey)
		}
		args = append(args, d.Info.Queue, d.Info.ID, d.msg, terms)
	}
	results, err := enqueueScript.Run(ctx, c.redis, receipt, args...).Text()
	if isOutage(err) && ctx.Err() == nil {
		results, err = enqueueScript.Run(ctx, c.redis, receipt, args...).Text()
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	for i, d := range drafts {
		d.stored = results[i]
	}
	return nil
}
