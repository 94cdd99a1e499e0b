package batch_test

import (
	"errors"
	"io"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcall/lastcall/infra/batch"
)

func TestBatchesFormBehindTheOneUnderWay(t *testing.T) {
	for _, failure := range []error{nil, io.EOF} {
		synctest.Test(t, func(t *testing.T) {
			var sizes []int
			b := batch.Batcher[int]{Lanes: 1, Size: func(n int) int { return n }, Flush: func(items []int) error {
				time.Sleep(time.Second)
				sizes = append(sizes, len(items))
				return failure
			}}
			tickets := []batch.Ticket{b.Add(1)}
			synctest.Wait()
			for range 1500 {
				tickets = append(tickets, b.Add(1))
			}
			tickets = append(tickets, b.Add(2<<20))
			for _, ticket := range tickets {
				if err := ticket.Wait(t.Context()); !errors.Is(err, failure) {
					t.Fatal(err)
				}
			}
			want := []int{1, 1000, 500, 1}
			if failure != nil {
				want = want[:1] // the waiting ones fail with it
			}
			if !slices.Equal(sizes, want) {
				t.Errorf("batches of %v, want %v", sizes, want)
			}
		})
	}
}

func TestAnItemDoesNotOvertakeTheOneThatItFollows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		took := map[string]time.Duration{"slow": time.Minute, "other": time.Second}
		flushed := make(chan string, 3)
		b := batch.Batcher[string]{Lanes: 3, Size: func(string) int { return 1 }, Flush: func(items []string) error {
			time.Sleep(took[items[0]])
			flushed <- items[0]
			return nil
		}}
		slow := b.Add("slow")
		synctest.Wait()
		b.Add("other")
		synctest.Wait()
		if err := b.AddAfter(slow, "follower").Wait(t.Context()); err != nil {
			t.Fatal(err)
		}
		got := []string{<-flushed, <-flushed, <-flushed}
		if want := []string{"other", "slow", "follower"}; !slices.Equal(got, want) {
			t.Errorf("flushed %v, want %v", got, want)
		}
	})
}
