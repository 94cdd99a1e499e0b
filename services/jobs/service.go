package jobs

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lastcall/lastcall/infra/batch"
	"github.com/lastcall/lastcall/infra/logging"
)

const (
	upkeepEvery = 2 * time.Second
	closeWithin = 300 * time.Millisecond
)

// A Service keeps jobs moving. It starts before the API and the worker and
// stops after them, so that it can still write what they leave behind.
type Service struct {
	*Client
	working   bool // this process runs a worker
	retention time.Duration
	name      string // in the column worker
	steps     batch.Batcher[*step]
	outage    logging.Outage

	mu   sync.Mutex
	runs map[delivery]*run
}

// NewService returns the service of a client. In a process with a worker it
// also dispatches, and deletes jobs that finished longer ago than retention.
func NewService(c *Client, working bool, retention time.Duration) *Service {
	s := &Service{
		Client: c, working: working, retention: retention, name: rand.Text(),
		outage: logging.Outage{Log: c.log, What: "recording jobs"}, runs: map[delivery]*run{},
	}
	s.steps = batch.Batcher[*step]{Flush: s.flush, Size: func(t *step) int { return len(t.result) + len(t.checkpoint) }, Lanes: 1}
	return s
}

// Run implements the supervisor's Service.
func (s *Service) Run(ctx context.Context, ready func()) error {
	closing, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	var loops errgroup.Group
	start := func(loop func()) { loops.Go(func() error { loop(); return nil }) }
	start(func() { s.forward(closing, ctx.Done()) })
	if s.working {
		wake := make(chan struct{}, 1)
		start(func() { s.pool.Listen(ctx, channel, wake) })
		start(func() { s.dispatch(ctx, wake) })
		start(func() { s.every(ctx, "the heartbeat of jobs", s.heartbeat) })
		start(func() { s.every(ctx, "the upkeep of jobs", s.upkeep()) })
		start(func() { s.every(ctx, "checking jobs against Redis", (&reconciler{Client: s.Client}).turn) })
	}
	ready()
	<-ctx.Done()

	defer time.AfterFunc(closeWithin, cancel).Stop()
	err := s.releaseAll(closing)
	_ = loops.Wait()
	return err
}

func (s *Service) every(ctx context.Context, what string, turn func(context.Context) error) {
	outage := logging.Outage{Log: s.log, What: what}
	ticker := time.NewTicker(upkeepEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		if err := turn(ctx); ctx.Err() == nil {
			outage.Note(err)
		}
	}
}

// releaseAll settles the jobs that the worker left unrecorded: with their
// outcome if they have one, else as pending with no attempt spent.
func (s *Service) releaseAll(ctx context.Context) error {
	var steps []*step
	s.mu.Lock()
	for d, r := range s.runs {
		r.abandon()
		if outcome := r.outcome.Load(); outcome != nil {
			steps = append(steps, outcome)
		} else {
			steps = append(steps, &step{delivery: d, status: Pending, refund: true})
		}
	}
	s.mu.Unlock()
	if len(steps) == 0 {
		return nil
	}
	if err := s.apply(ctx, steps); err != nil {
		return fmt.Errorf("%d jobs could not be recorded or handed back; they run again within 30s: %w", len(steps), err)
	}
	return nil
}
