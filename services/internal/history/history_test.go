package history

import (
	"testing"
	"time"
)

func TestAReportMayUseOnlyTimeThatTheDrainsLeft(t *testing.T) {
	early := Drain{Seconds: 1, Timeout: 30}
	for want, last := range map[time.Duration]Drain{
		900 * time.Millisecond: early,
		550 * time.Millisecond: {Seconds: 9.5, Timeout: 10},
		300 * time.Millisecond: {Seconds: 10.5, Timeout: 10},
	} {
		if got := (Shutdown{Drains: []Drain{early, last}}).storeWithin(); got != want {
			t.Errorf("after %v: %v, want %v", last, got, want)
		}
	}
}
