// Package jobsource brings jobs from Postgres to the executor. It has these loops:
//
//	trade    stores the outcomes in hand, and claims jobs for the free slots;
//	         there is one for plain jobs and one for keyed jobs
//	listen   hears of new jobs at once
//	survey   finds, twice a second, what was not heard, and dead workers' jobs
//	beat     vouches for the claims, and ends the runs before those can lapse
//	report   logs each outcome once it is stored
//	tally    counts the children that have ended, and wakes their parents
//	tidy     vacuums after many keyed jobs
//
// Only the first decides who runs next; the two after it send it news.
package jobsource

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/lastcall/lastcall/infra/logging"
	"github.com/lastcall/lastcall/infra/queue"
	"github.com/lastcall/lastcall/infra/slots"
	"github.com/lastcall/lastcall/infra/wait"
	"github.com/lastcall/lastcall/services/internal/executor"
	"github.com/lastcall/lastcall/services/internal/jobstore"
)

// leaveWithin bounds the last calls, which are only for good order.
const leaveWithin = 300 * time.Millisecond

// A Source is an [executor.Source].
type Source struct {
	Store    *jobstore.Store
	Queue    *queue.Client // knows which queues are paused
	Instance string        // makes the claims

	executor *executor.Executor
	worker   *jobstore.Worker
	base     context.Context // of the handlers; it never ends
	outage   logging.Outage

	plain, keyed *trader
	tidyNow      chan struct{}
	tallyNow     chan struct{}
	pauses       pauses
	surveyNow    chan struct{}
	stored       chan []*run // for the report loop
	settled      chan struct{}
	running      context.Context // of the loops
	stopLoops    context.CancelFunc
	loops        sync.WaitGroup

	mu        sync.Mutex
	stopped   bool
	vouchedAt time.Time // when the last beat that arrived was sent
	lapse     *time.Timer

	// contact ends when a beat fails, and with it the calls under way. So those
	// can be given time for large payloads, and still not hang on a lost server.
	contact     context.Context
	loseContact context.CancelFunc
}

// Start implements [executor.Source].
func (s *Source) Start(ctx context.Context, e *executor.Executor, share *slots.Source) error {
	s.executor = e
	s.worker = s.Store.NewWorker(s.Instance, e.Queues.Names())
	s.base = context.WithoutCancel(ctx)
	s.outage = logging.Outage{Log: e.Log, What: "the worker's calls to Postgres"}
	s.plain = s.newTrader(share, false)
	s.keyed = s.newTrader(share.Sibling(), true)
	s.tidyNow = make(chan struct{}, 1)
	s.tallyNow = make(chan struct{}, 1)
	s.pauses = pauses{client: s.Queue, queues: e.Queues.Names()}
	s.surveyNow = make(chan struct{}, 1)
	s.stored = make(chan []*run, 4)
	s.settled = make(chan struct{})
	s.lapse = time.AfterFunc(claimsHold, s.interruptAll)

	running, stopLoops := context.WithCancel(s.base)
	s.stopLoops = stopLoops
	s.running = running
	s.contact, s.loseContact = context.WithCancel(running)
	s.beat(ctx)
	s.loops.Go(func() { s.runTraders(running) })
	s.loops.Go(func() { s.tidyLoop(running) })
	s.loops.Go(func() { s.tallyLoop(running) })
	s.loops.Go(func() { s.Store.Listen(running, s.hear) })
	s.loops.Go(func() { s.surveyLoop(running) })
	s.loops.Go(func() { s.beatLoop(running) })
	go s.reportLoop() // a log that is not read must not hold up Close
	return nil
}

func (s *Source) runTraders(ctx context.Context) {
	defer close(s.stored)
	var both sync.WaitGroup
	both.Go(func() { s.keyed.tradeLoop(ctx) })
	s.plain.tradeLoop(ctx)
	both.Wait()
}

func (s *Source) wakeTraders() {
	wait.Wake(s.plain.share.Wake)
	wait.Wake(s.keyed.share.Wake)
}

func (s *Source) traderOf(lane jobstore.Lane) *trader {
	if lane.Keyed {
		return s.keyed
	}
	return s.plain
}

// allRuns yields the runs of both traders. The caller holds the mutex.
func (s *Source) allRuns(yield func(jobstore.Ref, *run) bool) {
	for _, t := range []*trader{s.plain, s.keyed} {
		for claim, r := range t.runs {
			if !yield(claim, r) {
				return
			}
		}
	}
}

// Stop implements [executor.Source].
func (s *Source) Stop() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopped = true
	s.wakeTraders()
	return s.settled
}

// Close implements [executor.Source].
func (s *Source) Close(ctx context.Context) error {
	s.stopLoops()
	s.loops.Wait()
	s.lapse.Stop()
	s.mu.Lock()
	unsettled := 0
	for _, r := range s.allRuns {
		if r.started {
			unsettled++
		}
	}
	s.mu.Unlock()
	if unsettled > 0 {
		return fmt.Errorf("%d jobs could not be recorded or handed back; they run again within 30s", unsettled)
	}

	ctx, cancel := context.WithTimeout(ctx, leaveWithin)
	defer cancel()
	s.leave(ctx)
	return nil
}

// leave also gives up any job that a call with a lost reply has claimed. If it
// fails, those are found as a dead worker's.
func (s *Source) leave(ctx context.Context) {
	if ctx.Err() != nil || s.worker.Leave(ctx) != nil {
		return
	}
	survey, _ := s.worker.Survey(ctx)
	if len(survey.Mine) > 0 {
		_, _ = s.worker.Trade(ctx, offerToGiveBack(survey.Mine))
	}
	if len(survey.MineKeyed) > 0 {
		_, _ = s.worker.TradeKeyed(ctx, offerToGiveBack(survey.MineKeyed))
	}
}

func offerToGiveBack(strays []jobstore.Ref) (offer jobstore.Offer) {
	for _, stray := range strays {
		offer.Outcomes = append(offer.Outcomes, jobstore.Outcome{Ref: stray, Verdict: jobstore.Unstarted})
	}
	return offer
}

// callContext is the context for a call that may be long.
func (s *Source) callContext(timeout time.Duration) (context.Context, context.CancelFunc) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return context.WithTimeout(s.contact, timeout)
}
