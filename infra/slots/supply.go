package slots

import (
	"math/rand/v2"

	"github.com/lastcall/lastcall/infra/wait"
)

// A supply is what the sources share: a worker's slots, or a queue's places.
type supply struct {
	free   int
	stakes []*stake
}

// A stake is one source's part in a supply.
type stake struct {
	supply *supply
	wake   chan struct{}

	weight   int // 0 if it wants none
	most     int // that it can use in one round trip
	granted  int // set aside for it
	reserved int
	held     int
}

func (u *supply) newStake(wake chan struct{}) *stake {
	s := &stake{supply: u, wake: wake}
	u.stakes = append(u.stakes, s)
	return s
}

// want shares out what is free, until this stake has been granted most.
func (s *stake) want(weight, most int) {
	if weight == 0 {
		s.withdraw()
		return
	}
	u := s.supply
	s.weight = weight
	s.most = most
	if s.granted > most {
		u.free += s.granted - most
		s.granted = most
		u.wakeAll()
	}
	for u.free > 0 && s.isHungry() {
		next := u.neediest()
		next.granted++
		u.free--
		if next != s {
			wait.Wake(next.wake)
		}
	}
}

func (s *stake) isHungry() bool { return s.weight > 0 && s.granted+s.reserved < s.most }

func (s *stake) inUse() int { return s.held + s.reserved + s.granted }

// neediest returns the hungry stake that has the least for its weight. A tie is
// drawn by weight, which is all the sharing that one slot allows.
func (u *supply) neediest() *stake {
	var best *stake
	for _, s := range u.stakes {
		if !s.isHungry() {
			continue
		}
		if best == nil {
			best = s
			continue
		}
		lead := s.inUse()*best.weight - best.inUse()*s.weight
		if lead < 0 || lead == 0 && rand.N(s.weight+best.weight) < s.weight {
			best = s
		}
	}
	return best
}

func (s *stake) withdraw() {
	s.weight = 0
	if unused := s.granted + s.reserved; unused > 0 {
		s.supply.free += unused
		s.granted = 0
		s.reserved = 0
		s.supply.wakeAll()
	}
}

func (s *stake) release() {
	s.held--
	s.supply.free++
	s.supply.wakeAll()
}

func (u *supply) wakeAll() {
	for _, s := range u.stakes {
		if s.weight > 0 {
			wait.Wake(s.wake)
		}
	}
}
