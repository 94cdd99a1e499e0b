package history

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcall/lastcall/services/internal/executor"
)

func TestARunCountsInItsOwnMinuteForAnHour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m Meter
		go m.turnMinutes(t.Context())
		began := time.Now() // on the minute
		expect := func(want ...Minute) {
			t.Helper()
			same := func(a, b Minute) bool { return a.Start.Equal(b.Start) && a.Runs == b.Runs }
			if got := m.lastHour(time.Now()); !slices.EqualFunc(got, want, same) {
				t.Errorf("got %v, want %v", got, want)
			}
		}

		time.Sleep(59 * time.Second)
		m.Count(executor.Completed)
		m.Count(executor.HandedBack)
		time.Sleep(2 * time.Minute)
		m.Count(executor.WillRetry)
		m.Count(executor.Failed)
		first := Minute{began, Runs{Completed: 1}}
		third := Minute{began.Add(2 * time.Minute), Runs{WillRetry: 1, Failed: 1}}
		expect(first, third)
		expect(first, third)
		time.Sleep(58 * time.Minute)
		expect(third)
	})
}
