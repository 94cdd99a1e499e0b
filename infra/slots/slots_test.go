package slots_test

import (
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcall/lastcall/infra/slots"
)

// take fills all the slots that a source can get.
func take(s *slots.Source, weight int) int { return s.Keep(s.Reserve(weight, 1000)) }

func TestSourcesWithWorkHoldSlotsByWeight(t *testing.T) {
	pool := slots.NewPool(12, nil)
	long, short := pool.NewSource(), pool.NewSource()
	if got := take(long, 1); got != 12 {
		t.Fatal("alone it got", got)
	}
	held := take(short, 3)
	for range 12 { // the long work ends piece by piece, and has more waiting
		long.Release("")
		take(long, 1)
		held += take(short, 3)
	}
	if held != 9 {
		t.Error("three quarters of the weight hold", held)
	}
}

func TestOneSlotIsSharedByWeight(t *testing.T) {
	pool := slots.NewPool(1, nil)
	sources, weights := []*slots.Source{pool.NewSource(), pool.NewSource()}, []int{1, 3}
	var runs [2]int
	for turn := 0; runs[0]+runs[1] < 4000; turn++ {
		i := turn % 2
		if take(sources[i], weights[i]) == 1 {
			runs[i]++
			sources[i].Release("")
		}
	}
	if runs[0] < 800 || runs[0] > 1200 { // seven standard deviations
		t.Error("runs:", runs)
	}
}

func TestASourceWhoseServerHangsLosesItsReservation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := slots.NewPool(4, nil)
		hung, healthy := pool.NewSource(), pool.NewSource()
		hung.Reserve(1, 1000)
		began := time.Now()
		take(healthy, 1)
		<-healthy.Wake
		if got := healthy.Keep(healthy.Reserve(1, 3)); got != 3 || time.Since(began) > time.Second {
			t.Errorf("it got %d slots after %v", got, time.Since(began))
		}
		if kept := hung.Keep(4); kept != 1 {
			t.Error("the late answer kept", kept)
		}
	})
}

func TestNoSlotIsEverLostOrLentTwice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = 7
		random := rand.New(rand.NewPCG(1, 2))
		pool := slots.NewPool(size, nil)
		sources := []*slots.Source{pool.NewSource(), pool.NewSource()}
		var held, reserved [2]int
		var asking [2]bool
		for range 20_000 {
			i := random.IntN(2)
			switch action := random.IntN(10); {
			case action == 0:
				time.Sleep(time.Second)
			case action < 5 && held[i] > 0:
				sources[i].Release("")
				held[i]--
			case asking[i]:
				held[i] += sources[i].Keep(random.IntN(reserved[i] + 1))
				asking[i] = false
			default:
				reserved[i] = sources[i].Reserve(random.IntN(4), 1+random.IntN(size))
				asking[i] = true
			}
			if held[0]+held[1] > size {
				t.Fatal("slots held:", held)
			}
		}
		for _, s := range sources {
			s.Keep(0)
			s.Withdraw()
		}
		if free := take(sources[0], 1); free+held[0]+held[1] != size {
			t.Errorf("%d free beside %v", free, held)
		}
	})
}
