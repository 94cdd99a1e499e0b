package queue

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/lastcall/lastcall/infra/wait"
)

// staleAfter bounds how long the server waits for a task, and a task for the
// server. Its copy of the lease starts when it asks, and must be near Redis's.
const staleAfter = 2 * time.Second

// errNoTask ends a wait for a task. After redis.Nil asynq would sleep; after
// an error it asks again at once, and logs a line that [IsNoise] knows.
var errNoTask = errors.New("lastcall: no task yet")

// IsNoise reports whether a line of asynq's log is only a broker at work.
func IsNoise(line string) bool { return strings.Contains(line, errNoTask.Error()) }

var fence = source("fence")

func reply(value any) *redis.Cmd { return redis.NewCmdResult(value, nil) }

// EvalSha answers the scripts that move tasks, and passes on the rest.
func (b *Broker) EvalSha(ctx context.Context, sha string, keys []string, args ...any) *redis.Cmd {
	if cmd := b.answer(sha, keys, args); cmd != nil {
		return cmd
	}
	if isHeartbeat(keys) {
		return redis.NewCmdResult(nil, redis.ErrNoScript) // asynq then shows it to Eval, which changes it
	}
	return b.Client.EvalSha(ctx, sha, keys, args...)
}

// Eval is EvalSha with the script's text.
func (b *Broker) Eval(ctx context.Context, script string, keys []string, args ...any) *redis.Cmd {
	sha := redis.NewScript(script).Hash()
	b.scripts.Store(sha, fence+script)
	if cmd := b.answer(sha, keys, args); cmd != nil {
		return cmd
	}
	if isHeartbeat(keys) && len(args) > 1 {
		args = slices.Clone(args)
		args[1] = notStrict(args[1])
	}
	return b.Client.Eval(ctx, evenIfFull+script, keys, args...)
}

func isHeartbeat(keys []string) bool {
	return len(keys) > 0 && strings.HasPrefix(keys[0], "asynq:servers:")
}

// notStrict corrects what a server says of itself: whatever it is told of strict
// priority, its tasks come from the broker by weight.
func notStrict(serverInfo any) []byte {
	const strictPriority = 6 // of two values for one field, the last counts
	info, _ := serverInfo.([]byte)
	info = protowire.AppendTag(slices.Clip(info), strictPriority, protowire.VarintType)
	return protowire.AppendVarint(info, 0)
}

// evenIfFull begins a script with a removal, after which a full Redis allows its
// other writes. Without that, a worker would seem dead while it empties Redis.
const evenIfFull = `redis.call("DEL", "lastcall:nothing") `

var announceScript = redis.NewScript(evenIfFull + `return redis.call("ZADD", KEYS[1], ARGV[1], ARGV[2])`)

// ZAdd is how the server's heartbeat lists it as live.
func (b *Broker) ZAdd(ctx context.Context, key string, members ...redis.Z) *redis.IntCmd {
	for _, m := range members {
		if err := announceScript.Run(ctx, b.Client, []string{key}, m.Score, m.Member).Err(); err != nil {
			return redis.NewIntResult(0, err)
		}
	}
	return redis.NewIntResult(0, nil)
}

// answer returns nil for a call that has to go to Redis.
func (b *Broker) answer(sha string, keys []string, args []any) *redis.Cmd {
	switch sha {
	case shaDequeue:
		expiry, _ := args[0].(int64)
		return b.deliver(time.Unix(expiry, 0))
	case shaForward: // upkeep does it, and never early
		return reply(int64(0))
	case shaListExpired: // upkeep does it, sooner and with no attempt spent
		return reply([]any{})
	case shaDone:
		return b.conclude(keys, args, func(c *claim) { b.done = append(b.done, c) })
	case shaDoneUnique, shaComplete, shaCompleteUnique, shaRequeue, shaRetry, shaArchive:
		script, known := b.scripts.Load(sha)
		if !known {
			return redis.NewCmdResult(nil, redis.ErrNoScript) // asynq then shows it to Eval
		}
		return b.conclude(keys, args, func(c *claim) {
			source, _ := script.(string)
			b.settles = append(b.settles, settle{source, keys, append(slices.Clip(args), taskKey(c.Queue, c.ID), c.token)})
		})
	}
	return nil
}

// deliver waits for a task of any queue; its message says which.
func (b *Broker) deliver(expires time.Time) *redis.Cmd {
	var c *claim
	select {
	case c = <-b.ready:
	default:
		select {
		case c = <-b.ready:
		case <-b.stop:
		case <-time.After(staleAfter):
		}
	}
	if c == nil {
		return redis.NewCmdResult(nil, errNoTask)
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	if b.stopped || c.returned || time.Since(c.fetched) > staleAfter {
		b.giveUp(c, 0)
		return redis.NewCmdResult(nil, errNoTask)
	}
	msg, ok := withTimeout(c.msg)
	if !ok {
		b.giveUp(c, time.Minute)
		return redis.NewCmdResult(nil, errors.New("task "+c.ID+" is not an asynq message"))
	}
	c.msg, c.expires = "", expires
	return reply(msg)
}

// conclude frees the slot of the task that a call settles, and has record note
// the verdict. All of asynq's settling scripts name the active list, and take
// the task's ID first. A task that is no longer held here has gone to another
// worker, and its verdict does not count.
func (b *Broker) conclude(keys []string, args []any, record func(*claim)) *redis.Cmd {
	var task Ref
	task.ID, _ = args[0].(string)
	for _, key := range keys {
		if name, ok := queueOf(key, "active"); ok {
			task.Queue = name
			break
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	c := b.claimOf(task)
	if c == nil {
		return reply("OK")
	}
	b.drop(c)
	if !c.returned {
		record(c)
	}
	wait.Wake(b.share.Wake)
	return reply("OK")
}

var extendScript = redis.NewScript(source("extend"))

// ZAddXX is how the server extends leases. A full Redis refuses the command
// itself. The broker also follows the leases, because the server drops a task
// whose lease has run out without a word.
func (b *Broker) ZAddXX(ctx context.Context, key string, leases ...redis.Z) *redis.IntCmd {
	args := make([]any, 0, 2*len(leases))
	for _, lease := range leases {
		args = append(args, lease.Score, lease.Member)
	}
	if err := extendScript.Run(ctx, b.Client, []string{key}, args...).Err(); err != nil {
		return redis.NewIntResult(0, err)
	}
	name, _ := queueOf(key, "lease")
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, lease := range leases {
		id, _ := lease.Member.(string)
		if c := b.claimOf(Ref{name, id}); c != nil {
			c.expires = time.Unix(int64(lease.Score)+1, 0)
		}
	}
	return redis.NewIntResult(0, nil)
}
