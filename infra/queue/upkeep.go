package queue

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lastcall/lastcall/infra/wait"
)

const (
	watchFor   = 2 * time.Second // then it asks again, in case the connection is dead
	auditEvery = 5               // ticks

	// settleFirst is how long after an outage leases are left alone. Workers
	// that were cut off with this one get to say what they have finished.
	settleFirst = 2 * time.Second
)

var upkeepScript = redis.NewScript(source("moves", "crash", "upkeep"))

// watch tells the pump when a queue that was empty has a task. Moving the
// list's last item onto itself blocks until there is one, and changes nothing.
func (b *Broker) watch(ctx context.Context, l *lane) {
	for {
		select {
		case <-l.emptied:
		case <-ctx.Done():
			return
		}
		for err := error(redis.Nil); err != nil; {
			call, cancel := context.WithTimeout(ctx, watchFor+time.Second)
			err = b.BLMove(call, l.prefix+"pending", l.prefix+"pending", "RIGHT", "RIGHT", watchFor).Err()
			cancel()
			if err != nil && !errors.Is(err, redis.Nil) {
				if !wait.For(ctx, 2*retryEvery) {
					return
				}
				break // the pump finds out what is wrong; a full Redis refuses only this
			}
		}
		b.mu.Lock()
		l.state = more
		b.mu.Unlock()
		wait.Wake(b.share.Wake)
	}
}

// upkeep runs as each second begins, as due times are whole seconds.
func (b *Broker) upkeep(ctx context.Context) {
	for tick := 0; ; tick++ {
		b.review()
		for again := true; again; {
			now := time.Now()
			args := []any{now.Unix(), now.UnixNano(), !b.outage.Within(settleFirst), tick%auditEvery == 0}
			for _, l := range b.lanes {
				args = append(args, l.name)
			}
			counts, err := upkeepScript.Run(ctx, b.Client, nil, args...).Int64Slice()
			if ctx.Err() != nil || !b.outage.Note(err) {
				break
			}
			again = counts[0] == 1
			logRecovery(b.log, counts[1], counts[2])
		}
		if !wait.For(ctx, time.Until(time.Now().Truncate(time.Second).Add(time.Second))) {
			return
		}
	}
}

// review tries paused queues again, and frees the slots of tasks that the
// server has dropped because their lease ran out.
func (b *Broker) review() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, l := range b.lanes {
		if l.state == paused {
			l.state = more
		}
	}
	for _, c := range b.held {
		if !c.expires.IsZero() && time.Since(c.expires) > 2*time.Second {
			b.drop(c)
		}
	}
	wait.Wake(b.share.Wake)
}
