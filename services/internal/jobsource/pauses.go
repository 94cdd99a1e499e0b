package jobsource

import (
	"context"
	"sync"
	"time"

	"github.com/lastcall/lastcall/infra/queue"
)

// pauseWait is how long claimed jobs wait for word from Redis.
const pauseWait = 250 * time.Millisecond

// pauses knows which queues are paused. That is kept in Redis, where asynq's tools
// write it. It is read beside each claim, so that a pause holds at once and costs
// no time. While Redis is away, what was last known stands and nobody waits.
type pauses struct {
	client *queue.Client
	queues []string

	mu      sync.Mutex
	paused  map[string]bool // never changed in place
	reading int
	begun   int // reads so far
	latest  int // the number of the read that paused is from
	away    bool
}

func (p *pauses) known() map[string]bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.paused
}

// refresh begins a read. Its channel is for await, and is nil if Redis is away.
func (p *pauses) refresh() <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.away && p.reading > 0 {
		return nil
	}
	p.reading++
	p.begun++
	number := p.begun
	read := make(chan struct{})
	go func() {
		defer close(read)
		p.read(number)
	}()
	if p.away {
		return nil
	}
	return read
}

func (p *pauses) read(number int) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	paused, err := p.client.Paused(ctx, p.queues)
	p.note(number, paused, err)
}

func (p *pauses) note(number int, paused map[string]bool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.reading--
	p.away = err != nil
	if err == nil && number > p.latest { // reads may overtake each other
		p.paused = paused
		p.latest = number
	}
}

func (p *pauses) await(read <-chan struct{}) {
	if read == nil {
		return
	}
	select {
	case <-read:
	case <-time.After(pauseWait):
		p.mu.Lock()
		defer p.mu.Unlock()
		p.away = p.reading > 0
	}
}
