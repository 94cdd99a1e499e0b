package queue

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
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

// EvalSha answers the scripts that the broker knows, and passes on the rest.
func (b *Broker) EvalSha(ctx context.Context, sha string, keys []string, args ...any) *redis.Cmd {
	if cmd := b.answer(sha, keys, args); cmd != nil {
		return cmd
	}
	return b.passed(b.Client.EvalSha(patient(ctx), sha, keys, args...), keys, args)
}

// Eval is EvalSha for a script that was not known by its hash.
func (b *Broker) Eval(ctx context.Context, script string, keys []string, args ...any) *redis.Cmd {
	sha := redis.NewScript(script).Hash()
	b.scripts.Store(sha, fence+script)
	if cmd := b.answer(sha, keys, args); cmd != nil {
		return cmd
	}
	return b.passed(b.Client.Eval(patient(ctx), script, keys, args...), keys, args)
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
		if b.conclude(keys, args, func(c *claim) { b.done = append(b.done, c) }) {
			return reply("OK")
		}
	case shaDoneUnique, shaComplete, shaCompleteUnique, shaRequeue, shaRetry, shaArchive:
		script, known := b.scripts.Load(sha)
		if !known {
			return redis.NewCmdResult(nil, redis.ErrNoScript) // asynq then shows it to Eval
		}
		if b.conclude(keys, args, func(c *claim) {
			source, _ := script.(string)
			b.settles = append(b.settles, settle{source, keys, append(slices.Clip(args), taskKey(c.Queue, c.ID), c.token)})
		}) {
			return reply("OK")
		}
	default: // no verdict, in whatever script, may undo a putting back
		if b.conclude(keys, args, nil) {
			return reply("OK")
		}
	}
	return nil
}

// passed frees the slot of a task that an unknown script has settled.
func (b *Broker) passed(cmd *redis.Cmd, keys []string, args []any) *redis.Cmd {
	if !redis.HasErrorPrefix(cmd.Err(), "NOSCRIPT") {
		b.conclude(keys, args, func(*claim) {})
	}
	return cmd
}

// patient undoes a cancellation: asynq retries a failed call with the context
// that it has already cancelled.
func patient(ctx context.Context) context.Context { return context.WithoutCancel(ctx) }

// deliver waits for a task of any queue; its message says which.
func (b *Broker) deliver(expires time.Time) *redis.Cmd {
	if !b.engaged.Swap(true) {
		signal(b.wake)
	}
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
// the task's ID first. It reports whether the task is one held here. With no
// record it takes only a task that has been put back.
func (b *Broker) conclude(keys []string, args []any, record func(*claim)) bool {
	if len(args) == 0 {
		return false
	}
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
	if c == nil || record == nil && !c.returned {
		return false
	}
	delete(b.held, c.ID)
	if !c.returned {
		record(c)
	}
	signal(b.wake)
	return true
}

// ZAddXX is how the server extends leases. The broker follows them, because
// the server drops a task whose lease has run out without a word.
func (b *Broker) ZAddXX(ctx context.Context, key string, members ...redis.Z) *redis.IntCmd {
	cmd := b.Client.ZAddXX(ctx, key, members...)
	name, isLease := queueOf(key, "lease")
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, m := range members {
		id, _ := m.Member.(string)
		if c := b.claimOf(Ref{name, id}); c != nil && isLease && cmd.Err() == nil {
			c.expires = time.Unix(int64(m.Score)+1, 0)
		}
	}
	return cmd
}
