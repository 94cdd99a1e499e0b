package slots_test

import (
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcall/lastcall/infra/slots"
)

// ask reserves for a source whose only work is in the queue "video".
func ask(s *slots.Source) int {
	room := s.Room("video", true)
	return s.Reserve(min(room, 1), room)
}

func admit(s *slots.Source, pieces int) (admitted int) {
	for range s.Keep(pieces) {
		if s.Admit("video") {
			admitted++
		}
	}
	return admitted
}

func videos(size, limit int) (a, b *slots.Source) {
	a = slots.NewPool(size, map[string]int{"video": limit}).NewSource()
	return a, a.Sibling()
}

func TestAFullQueueWakesNobodyUntilAPlaceIsFree(t *testing.T) {
	first, second := videos(10, 2)
	if got := admit(first, ask(first)); got != 2 {
		t.Fatal("it got", got)
	}
	if got := admit(second, ask(second)) + admit(first, ask(first)); got != 0 || len(first.Wake)+len(second.Wake) > 0 {
		t.Fatal("it got more, or would spin:", got)
	}
	first.Release("video")
	if len(second.Wake) == 0 || admit(first, ask(first)) != 0 || admit(second, ask(second)) != 1 {
		t.Error("the place did not go to the source that had none")
	}
}

func TestAPlaceWithNoSlotCausesNoSpinning(t *testing.T) {
	video, other := videos(3, 2)
	take(other, 1)
	if got := admit(video, ask(video)); got != 0 || len(video.Wake)+len(other.Wake) > 0 {
		t.Error("it got a slot, or would spin:", got)
	}
}

func TestALimitedQueueLeavesItsWeightToOthers(t *testing.T) {
	video, other := videos(10, 2)
	video.Reserve(1000, video.Room("video", true))
	if got := take(other, 1); got != 8 {
		t.Error("the other got", got)
	}
}

func TestASourceWhoseServerHangsLosesItsPlaces(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hung, healthy := videos(10, 2)
		asked := ask(hung)
		admit(healthy, ask(healthy))
		<-healthy.Wake
		if got, late := admit(healthy, ask(healthy)), admit(hung, asked); got != 2 || late != 0 {
			t.Errorf("it got %d, and the late answer %d", got, late)
		}
	})
}

func TestNoPlaceIsEverLostOrLentTwice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		random := rand.New(rand.NewPCG(1, 2))
		a, b := videos(7, 3)
		sources := []*slots.Source{a, b}
		var held, asked [2]int
		for range 20_000 {
			i := random.IntN(2)
			switch action := random.IntN(10); {
			case action == 0:
				time.Sleep(time.Second)
			case action < 5 && held[i] > 0:
				sources[i].Release("video")
				held[i]--
			case asked[i] > 0:
				held[i] += admit(sources[i], random.IntN(asked[i]+1))
				asked[i] = 0
			default:
				asked[i] = ask(sources[i])
			}
			if held[0]+held[1] > 3 {
				t.Fatal("places held:", held)
			}
		}
		a.Withdraw()
		b.Withdraw()
		places := admit(a, ask(a))
		a.Withdraw()
		if others := take(b, 1); places+held[0]+held[1] != 3 || others != 4 {
			t.Errorf("%d places and %d other slots free beside %v", places, others, held)
		}
	})
}
