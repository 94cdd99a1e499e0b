package queue

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lastcall/lastcall/infra/wait"
)

const (
	maxExchange = 1000 // tasks each way; Lua takes about 8,000 arguments
	retryEvery  = 100 * time.Millisecond
	statsTTL    = 90 * 24 * time.Hour // asynq's, for its daily counters
)

var (
	exchangeScript = redis.NewScript(source("exchange"))
	disownSource   = source("moves", "disown")
)

// An exchange is one turn of the pump.
type exchange struct {
	token   string
	lost    string
	settles []settle
	done    []*claim
	wanted  map[*lane]int
}

func (b *Broker) pump(ctx context.Context) {
	for ctx.Err() == nil {
		runtime.Gosched() // handlers that are about to finish join this exchange
		x, ok := b.plan()
		if !ok {
			b.share.Keep(0)
			select {
			case <-b.share.Wake:
			case <-ctx.Done():
			}
			continue
		}
		if err := b.send(ctx, x); ctx.Err() == nil && !b.outage.Note(err) {
			b.share.Withdraw()
			wait.For(ctx, retryEvery)
		}
	}
}

// plan reports false if there is nothing to tell Redis or to ask of it.
func (b *Broker) plan() (exchange, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	x := exchange{lost: b.lost, settles: b.settles[:min(len(b.settles), maxExchange)], done: b.done[:min(len(b.done), maxExchange)]}
	if !b.stopped && b.lost == "" {
		x.wanted = b.allot()
	} else {
		b.share.Withdraw()
	}
	if b.stopped && b.quiet != nil && b.unsettled() == 0 && (b.lost == "" || b.outage.Within(2*retryEvery) && b.triedLost) {
		close(b.quiet)
		b.quiet = nil
	}
	b.triedLost = b.lost != ""
	if x.lost == "" && len(x.settles)+len(x.done)+len(x.wanted) == 0 {
		return x, false
	}
	x.token = b.instance + "/" + newToken()
	return x, true
}

// allot draws a queue for each slot that it can reserve, by weight, as asynq does.
func (b *Broker) allot() map[*lane]int {
	total, room := 0, 0
	for _, l := range b.lanes {
		l.room = b.share.Room(l.name, l.state == more)
		if l.room > 0 {
			total += l.weight
			room += l.room
		}
	}
	free := b.share.Reserve(total, min(room, maxExchange))
	if free == 0 {
		return nil
	}
	wanted := map[*lane]int{}
	for range free {
		l := b.draw(total)
		wanted[l]++
		l.room--
		if l.room == 0 {
			total -= l.weight
		}
	}
	return wanted
}

// draw picks among the lanes that have room, whose weights add up to total.
func (b *Broker) draw(total int) (drawn *lane) {
	left := rand.N(total)
	for _, l := range b.lanes {
		if l.room > 0 && left >= 0 {
			drawn = l
			left -= l.weight
		}
	}
	return drawn
}

// send makes the round trip. All that it tells Redis is safe to repeat, and
// stays on the broker's lists until Redis has confirmed it.
func (b *Broker) send(ctx context.Context, x exchange) error {
	now := time.Now()
	args, asked := b.arguments(x, now)
	client := b.Client
	if len(x.wanted) > 0 && b.fetchWait > 0 {
		client = client.WithTimeout(b.fetchWait)
	}
	pipe := client.Pipeline()
	if x.lost != "" {
		disown := []any{x.lost}
		for _, l := range b.lanes {
			disown = append(disown, l.prefix)
		}
		pipe.Eval(ctx, disownSource, nil, disown...)
	}
	for _, s := range x.settles {
		pipe.Eval(ctx, s.source, s.keys, s.args...)
	}
	fetch := exchangeScript.EvalSha(ctx, pipe, nil, args...)
	cmds, err := pipe.Exec(ctx)
	if redis.HasErrorPrefix(fetch.Err(), "NOSCRIPT") {
		fetch = exchangeScript.Eval(ctx, client, nil, args...)
	}
	if _, answered := errors.AsType[redis.Error](err); answered || err == nil {
		err = b.check(cmds[:len(cmds)-1])
	}
	replies, fetchErr := fetch.Slice()
	if fetchErr == nil {
		fetchErr = loadLarge(ctx, client, asked, replies)
	}
	if len(x.wanted) > 0 {
		b.pace(time.Since(now), fetchErr)
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	if err == nil {
		b.settles, b.lost = slices.Delete(b.settles, 0, len(x.settles)), ""
	}
	if fetchErr != nil {
		b.share.Keep(0)
		if len(x.wanted) > 0 {
			b.lost = x.token
		}
		return fetchErr
	}
	b.done = slices.Delete(b.done, 0, len(x.done))
	var fetched []*claim
	for i, l := range asked {
		if x.wanted[l] > 0 {
			reply, _ := replies[i].([]any)
			fetched = append(fetched, l.read(reply, x.token)...)
		}
	}
	b.receive(fetched)
	return err
}

// arguments returns those of exchange.lua, and the lanes that they name.
func (b *Broker) arguments(x exchange, now time.Time) (args []any, asked []*lane) {
	today := now.UTC().Format(time.DateOnly)
	args = make([]any, 0, 5+3*len(b.lanes)+2*len(x.done))
	args = append(args, x.token, now.Add(lease).Unix(), today, now.Add(statsTTL).Unix(), b.share.MayIsolate())
	for _, i := range rand.Perm(len(b.lanes)) { // the first may use up the room for large tasks
		l := b.lanes[i]
		head := len(args)
		args = append(args, l.prefix, x.wanted[l], 0)
		done := 0
		for _, c := range x.done {
			if c.lane == l {
				args = append(args, c.ID, c.token)
				done++
			}
		}
		if done+x.wanted[l] == 0 {
			args = args[:head]
			continue
		}
		args[head+2] = done
		asked = append(asked, l)
	}
	return args, asked
}

// loadLarge fills in the messages that an exchange left out.
func loadLarge(ctx context.Context, client *redis.Client, asked []*lane, replies []any) error {
	var pipe redis.Pipeliner
	var gaps []*any
	for i, l := range asked {
		reply, _ := replies[i].([]any)
		for pair := range slices.Chunk(reply[2:], 2) {
			if id, _ := pair[0].(string); pair[1] == "" {
				if pipe == nil {
					pipe = client.Pipeline()
				}
				gaps = append(gaps, &pair[1])
				pipe.Do(ctx, "HGET", taskKey(l.name, id), "msg")
			}
		}
	}
	if pipe == nil {
		return nil
	}
	cmds, err := pipe.Exec(ctx)
	for i, cmd := range cmds {
		if cmd, ok := cmd.(*redis.Cmd); ok {
			*gaps[i] = cmd.Val()
		}
	}
	return err
}

// pace allows more time after a fetch that timed out. Its task may be large
// and the link slow, and it would then block its queue for good.
func (b *Broker) pace(took time.Duration, err error) {
	if errors.Is(err, os.ErrDeadlineExceeded) {
		b.fetchWait = max(min(2*took, lease/2), b.Options().ReadTimeout)
	} else if took < time.Second {
		b.fetchWait = 0
	}
}

// check returns an error if the settles have to be sent again. One that Redis
// refuses for good is logged and dropped, and lease recovery finds its task.
func (b *Broker) check(settles []redis.Cmder) error {
	for _, cmd := range settles {
		if err := cmd.Err(); isOutage(err) {
			return err
		} else if err != nil {
			b.log.Warn("a task could not be settled", "error", err)
		}
	}
	return nil
}

// read takes the queue's part of an exchange's reply.
func (l *lane) read(reply []any, token string) (fetched []*claim) {
	state, _ := reply[0].(int64)
	l.state = laneState(state)
	if l.state == empty {
		wait.Wake(l.emptied)
	}
	now := time.Now()
	for pair := range slices.Chunk(reply[2:], 2) {
		c := &claim{Ref: Ref{Queue: l.name}, lane: l, token: token, fetched: now, holders: 1}
		c.ID, _ = pair[0].(string)
		c.msg, _ = pair[1].(string)
		c.suspect = reply[1] == pair[0]
		fetched = append(fetched, c)
	}
	return fetched
}

// receive passes tasks on to the server, but for those that cannot start after all.
func (b *Broker) receive(fetched []*claim) {
	slotsKept := b.share.Keep(len(fetched))
	for i, c := range fetched {
		twin := b.held[c.ID] != nil // asynq would stop extending the lease of the other, in whatever queue
		switch {
		case i >= slotsKept || !b.share.Admit(c.Queue):
			b.putBack(c, 0, 0, "")
		case b.stopped:
			b.putBack(c, 0, 0, "")
			b.share.Release(c.Queue)
		case twin || c.suspect && !b.share.Isolate():
			b.putBack(c, time.Second, 0, "")
			b.share.Release(c.Queue)
		default:
			b.held[c.ID] = c
			b.ready <- c // it has room for every slot
		}
	}
}

// newToken names one call to Redis.
func newToken() string { return strconv.FormatUint(rand.Uint64(), 36) }
