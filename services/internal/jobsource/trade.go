package jobsource

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/lastcall/lastcall/infra/postgres"
	"github.com/lastcall/lastcall/infra/slots"
	"github.com/lastcall/lastcall/infra/wait"
	"github.com/lastcall/lastcall/services/internal/jobstore"
)

// The limits of one round trip, each way.
const (
	maxJobs  = 1000
	maxBytes = 4 << 20

	// maxKeyedJobs keeps an answer within the buffers of a socket, so that a worker
	// which freezes does not keep the lock on the keys.
	maxKeyedJobs = 250
)

const (
	retryEvery   = 200 * time.Millisecond
	gatherFor    = jobstore.AnnounceEvery
	tradeTimeout = 15 * time.Second
)

// A trader stores outcomes and claims jobs. A worker has one for plain jobs and one
// for keyed jobs, so that the first never waits for the lock on the keys.
type trader struct {
	*Source
	keyed    bool
	share    *slots.Source
	lanes    *lanes // the loop's own
	keys     keyedState
	starting sync.WaitGroup // the goroutines of runs

	// The source's mutex guards these.
	runs  map[jobstore.Ref]*run // from the claim until the outcome is stored
	ended []*run                // whose outcomes are yet to be sent
	news  news
}

func (s *Source) newTrader(share *slots.Source, keyed bool) *trader {
	return &trader{Source: s, keyed: keyed, share: share, lanes: newLanes(s.executor.Queues), runs: map[jobstore.Ref]*run{}}
}

func (t *trader) tradeLoop(ctx context.Context) {
	defer t.share.Withdraw()
	for ctx.Err() == nil && !t.isFinished() {
		t.starting.Wait() // so that the quick among them join this trade
		runtime.Gosched()
		t.readNews()
		ended, offer, nextLook := t.plan()
		if len(ended) == 0 && len(offer.Wants) == 0 && !t.keys.needsTrade() {
			t.share.Keep(0)
			wait.ForOr(ctx, min(nextLook, t.keys.untilAlarm()), t.share.Wake)
			continue
		}
		err := t.trade(ctx, ended, offer)
		if ctx.Err() == nil && !t.outage.Note(err) {
			t.share.Withdraw()
			wait.Wake(t.surveyNow) // the claims may have been made all the same
			wait.For(ctx, retryEvery)
		}
	}
}

func (t *trader) isFinished() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.stopped && len(t.runs) == 0
}

// plan takes the outcomes to send, and reserves slots for the jobs to ask for.
// If there are neither, it says how long that will stay so, short of news.
func (t *trader) plan() (ended []*run, offer jobstore.Offer, nextLook time.Duration) {
	t.mu.Lock()
	ended = t.takeEnded()
	mayClaim := !t.stopped && time.Since(t.vouchedAt) < claimsFresh
	t.mu.Unlock()
	for _, r := range ended {
		offer.Outcomes = append(offer.Outcomes, r.outcome)
		if r.lane.Keyed { // its keys come free in this very trade
			t.lanes.note(r.lane, jobstore.Cursor{}, time.Now())
		}
	}
	offer.Started = t.keys.started
	if !mayClaim || len(ended) > 0 && ended[0].alone {
		t.share.Withdraw()
		return ended, offer, time.Hour
	}

	horizon := time.Now()
	if len(ended) > 0 { // a look that is nearly due costs no round trip of its own
		horizon = horizon.Add(firstLook)
	}
	next := t.lanes.review(horizon, t.pauses.known())
	most := maxJobs
	if t.keyed {
		most = maxKeyedJobs
	}
	offer.Wants = t.lanes.allot(t.share, most)
	if t.keyed {
		t.lanes.drawOrder(offer.Wants)
	}
	offer.Room = maxBytes
	offer.TakeSuspect = t.share.MayIsolate()
	if next.IsZero() {
		return ended, offer, time.Hour
	}
	return ended, offer, time.Until(next)
}

// takeEnded takes a round trip's worth. An outcome that was part of a refused
// batch goes alone, with no claim, so that the one at fault is found.
func (t *trader) takeEnded() []*run {
	count, bytes := 0, 0
	for _, r := range t.ended {
		if count == maxJobs || bytes >= maxBytes || count > 0 && t.ended[0].alone {
			break
		}
		count++
		bytes += r.outcome.Size()
	}
	taken := slices.Clone(t.ended[:count])
	t.ended = slices.Delete(t.ended, 0, count)
	return taken
}

func (t *trader) trade(loop context.Context, ended []*run, offer jobstore.Offer) error {
	ctx, cancel := t.callContext(tradeTimeout)
	defer cancel()
	var pausesRead <-chan struct{}
	if len(offer.Wants) > 0 {
		pausesRead = t.pauses.refresh()
	}
	trade := t.worker.Trade
	if t.keyed {
		trade = t.worker.TradeKeyed
	}
	deal, err := trade(ctx, offer)
	if err != nil {
		t.share.Keep(0)
		t.sendAgain(ended, postgres.IsRefusal(err))
		return err
	}

	hadJobs := map[jobstore.Lane]bool{}
	for _, c := range deal.Claims {
		hadJobs[c.Lane] = true
	}
	for i, want := range offer.Wants {
		t.lanes.advance(want.Lane, deal.Lanes[i], hadJobs[want.Lane])
	}
	t.lanes.refund(deal.Claims)
	if len(deal.Claims) > 0 {
		t.pauses.await(pausesRead)
	}
	started := t.startAll(deal.Claims)
	t.settle(loop, ended, deal.States)
	if t.keyed {
		t.learnOfKeys(deal.Keyed, started)
	} else if isKeepingUp(deal) {
		wait.For(loop, gatherFor)
	}
	return nil
}

// isKeepingUp reports whether jobs come in a stream that the worker has caught up
// with. Trading again at once would then spend a commit on every few of them.
func isKeepingUp(deal jobstore.Deal) bool {
	return len(deal.Claims) > 1 && !slices.ContainsFunc(deal.Lanes, func(lane jobstore.Progress) bool { return lane.More })
}

// sendAgain puts back the outcomes of a trade that failed.
func (t *trader) sendAgain(ended []*run, refused bool) {
	if refused && len(ended) == 1 && ended[0].alone {
		ended[0].outcome = ended[0].outcome.Refused()
		ended[0].result.Err = jobstore.ErrRefused
	}
	for _, r := range ended {
		r.alone = r.alone || refused
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ended = append(ended, t.ended...)
}
