package jobsource

import (
	"context"
	"runtime"
	"slices"
	"time"

	"github.com/lastcall/lastcall/infra/postgres"
	"github.com/lastcall/lastcall/infra/wait"
	"github.com/lastcall/lastcall/services/internal/jobstore"
)

// The limits of one round trip, each way.
const (
	maxJobs  = 1000
	maxBytes = 4 << 20
)

const (
	retryEvery   = 200 * time.Millisecond
	gatherFor    = jobstore.AnnounceEvery
	tradeTimeout = 15 * time.Second
)

func (s *Source) tradeLoop(ctx context.Context) {
	defer close(s.stored)
	defer s.share.Withdraw()
	for ctx.Err() == nil && !s.isFinished() {
		s.starting.Wait() // so that the quick among them join this trade
		runtime.Gosched()
		s.readNews()
		ended, offer, nextLook := s.plan()
		if len(ended) == 0 && len(offer.Wants) == 0 {
			s.share.Keep(0)
			wait.ForOr(ctx, nextLook, s.share.Wake)
			continue
		}
		err := s.trade(ctx, ended, offer)
		if ctx.Err() == nil && !s.outage.Note(err) {
			s.share.Withdraw()
			wait.Wake(s.surveyNow) // the claims may have been made all the same
			wait.For(ctx, retryEvery)
		}
	}
}

func (s *Source) isFinished() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stopped && len(s.runs) == 0
}

// plan takes the outcomes to send, and reserves slots for the jobs to ask for.
// If there are neither, it says how long that will stay so, short of news.
func (s *Source) plan() (ended []*run, offer jobstore.Offer, nextLook time.Duration) {
	s.mu.Lock()
	ended = s.takeEnded()
	mayClaim := !s.stopped && time.Since(s.vouchedAt) < claimsFresh
	s.mu.Unlock()
	for _, r := range ended {
		offer.Outcomes = append(offer.Outcomes, r.outcome)
	}
	if !mayClaim || len(ended) > 0 && ended[0].alone {
		s.share.Withdraw()
		return ended, offer, time.Hour
	}

	horizon := time.Now()
	if len(ended) > 0 { // a look that is nearly due costs no round trip of its own
		horizon = horizon.Add(firstLook)
	}
	weight, next := s.lanes.review(horizon, s.pauses.known())
	offer.Wants = s.lanes.allot(s.share.Reserve(weight, maxJobs))
	offer.Room = maxBytes
	offer.TakeSuspect = s.share.MayIsolate()
	if next.IsZero() {
		return ended, offer, time.Hour
	}
	return ended, offer, time.Until(next)
}

// takeEnded takes a round trip's worth. An outcome that was part of a refused
// batch goes alone, with no claim, so that the one at fault is found.
func (s *Source) takeEnded() []*run {
	count, bytes := 0, 0
	for _, r := range s.ended {
		if count == maxJobs || bytes >= maxBytes || count > 0 && s.ended[0].alone {
			break
		}
		count++
		bytes += r.outcome.Size()
	}
	taken := slices.Clone(s.ended[:count])
	s.ended = slices.Delete(s.ended, 0, count)
	return taken
}

func (s *Source) trade(loop context.Context, ended []*run, offer jobstore.Offer) error {
	ctx, cancel := s.callContext(tradeTimeout)
	defer cancel()
	var pausesRead <-chan struct{}
	if len(offer.Wants) > 0 {
		pausesRead = s.pauses.refresh()
	}
	deal, err := s.worker.Trade(ctx, offer)
	if err != nil {
		s.share.Keep(0)
		s.sendAgain(ended, postgres.IsRefusal(err))
		return err
	}

	hadJobs := map[jobstore.Lane]bool{}
	for _, c := range deal.Claims {
		hadJobs[c.Lane] = true
	}
	for i, want := range offer.Wants {
		s.lanes.advance(want.Lane, deal.Lanes[i], hadJobs[want.Lane])
	}
	s.lanes.refund(deal.Claims)
	if len(deal.Claims) > 0 {
		s.pauses.await(pausesRead)
	}
	s.startAll(deal.Claims)
	s.settle(loop, ended, deal.States)
	if isKeepingUp(deal) {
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
func (s *Source) sendAgain(ended []*run, refused bool) {
	if refused && len(ended) == 1 && ended[0].alone {
		ended[0].outcome = ended[0].outcome.Refused()
		ended[0].result.Err = jobstore.ErrRefused
	}
	for _, r := range ended {
		r.alone = r.alone || refused
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ended = append(ended, s.ended...)
}
