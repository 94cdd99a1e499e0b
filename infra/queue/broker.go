package queue

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lastcall/lastcall/infra/logging"
	"github.com/lastcall/lastcall/infra/slots"
	"github.com/lastcall/lastcall/infra/wait"
)

// lease is asynq's: a worker owns a task this long past its last heartbeat.
const lease = 30 * time.Second

// A Broker is the Redis client of one asynq server. It answers the server's
// calls from memory, and keeps Redis in step with one exchange at a time:
//
//	watch     one per queue: blocks in Redis until the queue has a task
//	pump      sends what has been settled, and fetches for the free slots
//	upkeep    each second: forwards due tasks, recovers those of dead workers
//
// It fetches a task only for a slot that it has reserved.
type Broker struct {
	*redis.Client

	instance  string // owns the tasks that it fetches
	log       *slog.Logger
	outage    logging.Outage
	lanes     []*lane
	share     *slots.Source
	ready     chan *claim // fetched, and not yet given to the server
	stop      chan struct{}
	scripts   sync.Map      // SHA-1 → fenced source of asynq's settling scripts
	fetchWait time.Duration // the pump's own: how long a fetch may take, if it needs longer than other calls

	mu        sync.Mutex
	held      map[string]*claim // by ID, as asynq keeps them; each takes a slot
	done      []*claim          // to be deleted by the next exchange
	settles   []settle          // to be run before the next exchange
	lost      string            // the token of an exchange that got no reply
	triedLost bool              // a stop waits for one try at disowning it
	stopped   bool
	quiet     chan struct{} // closed when stopped with nothing left to tell Redis
}

// A lane is one queue. The broker's mutex guards its state.
type lane struct {
	name, prefix string
	weight       int
	state        laneState
	room         int           // for tasks, in the exchange that is being planned
	emptied      chan struct{} // for its watcher
}

type laneState int64

const ( // as in exchange.lua
	empty laneState = iota
	more
	paused
)

// A claim is a task that this worker has leased.
type claim struct {
	Ref
	lane     *lane
	token    string
	msg      string
	fetched  time.Time
	expires  time.Time // of the server's own copy of the lease; zero until it has the task
	suspect  bool      // it runs beside no other suspect
	holders  int       // of its slot: the broker, and its handler
	returned bool      // put back, so the server's verdict no longer counts
}

// A settle is a script that moves a task out of the active state.
type settle struct {
	source string
	keys   []string
	args   []any
}

// Connections is how many a [Broker] needs for so many queues: one to watch
// each, one for the pump, and one for the rest.
func Connections(queues int) int { return queues + 2 }

// NewBroker returns a broker for a server with the given queues and concurrency.
// instance is the name by which [Recover] finds its tasks.
func NewBroker(
	rdb *redis.Client, instance string, queues map[string]int, concurrency int, share *slots.Source, log *slog.Logger,
) *Broker {
	b := &Broker{
		Client: rdb, log: log, outage: logging.Outage{Log: log, What: "the worker's calls to Redis"},
		instance: instance, share: share, held: map[string]*claim{},
		ready: make(chan *claim, concurrency), stop: make(chan struct{}), quiet: make(chan struct{}),
	}
	for name, weight := range queues {
		l := &lane{name: name, prefix: prefixOf(name), weight: weight, state: more, emptied: make(chan struct{}, 1)}
		b.lanes = append(b.lanes, l)
	}
	return b
}

// Run works until ctx ends and the client's connections have been cut.
func (b *Broker) Run(ctx context.Context) {
	var loops sync.WaitGroup
	for _, l := range b.lanes {
		loops.Go(func() { b.watch(ctx, l) })
	}
	loops.Go(func() { b.upkeep(ctx) })
	b.pump(ctx)
	b.share.Withdraw()
	loops.Wait()
}

// Stop ends the fetching, and returns what the server has not yet been given.
// The channel closes once every task is settled and Redis knows it.
func (b *Broker) Stop() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stopped = true
	close(b.stop)
	for {
		select {
		case c := <-b.ready:
			b.giveUp(c, 0)
		default:
			wait.Wake(b.share.Wake)
			return b.quiet
		}
	}
}

// Hold keeps a task's slot taken until release is called, even if the server
// stops waiting for its handler. ok is false if the server has done so already.
func (b *Broker) Hold(task Ref) (release func(), ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	c := b.claimOf(task)
	if c == nil {
		return nil, false
	}
	c.holders++
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.letGo(c)
	}, true
}

// PutBack returns a running task to the front of its queue with no attempt
// spent, whatever its handler returns.
func (b *Broker) PutBack(task Ref) { b.Postpone(task, 0, 0, "") }

// Postpone is PutBack with a delay in whole seconds. A task that has been
// postponed for as long as patience is archived with the reason instead;
// zero patience never runs out.
func (b *Broker) Postpone(task Ref, delay, patience time.Duration, reason string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if c := b.claimOf(task); c != nil {
		b.putBack(c, delay, patience, reason)
	}
}

// Unsettled is the number of tasks that Redis still shows as active here.
func (b *Broker) Unsettled() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.unsettled()
}

func (b *Broker) unsettled() int {
	n := len(b.done) + len(b.settles)
	for _, c := range b.held {
		if !c.returned {
			n++
		}
	}
	return n
}

func (b *Broker) claimOf(task Ref) *claim {
	if c := b.held[task.ID]; c != nil && c.Queue == task.Queue {
		return c
	}
	return nil
}

var putBackSource = source("moves", "putback")

func (b *Broker) putBack(c *claim, delay, patience time.Duration, reason string) {
	if !c.returned {
		c.returned = true
		args := []any{c.lane.prefix, c.ID, c.token, time.Now().Unix(), int(delay.Seconds()), int(patience.Seconds()), reason}
		b.settles = append(b.settles, settle{source: putBackSource, args: args})
		wait.Wake(b.share.Wake)
	}
}

// giveUp puts back a task that the server never got, and frees its slot.
func (b *Broker) giveUp(c *claim, delay time.Duration) {
	b.putBack(c, delay, 0, "")
	if b.held[c.ID] == c {
		b.drop(c)
	}
}

// drop forgets a task that the server is done with.
func (b *Broker) drop(c *claim) {
	delete(b.held, c.ID)
	b.letGo(c)
}

func (b *Broker) letGo(c *claim) {
	c.holders--
	if c.holders > 0 {
		return
	}
	if c.suspect {
		b.share.EndIsolation()
	}
	b.share.Release(c.Queue)
}
