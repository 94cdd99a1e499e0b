package jobsource

import (
	"testing"
	"time"
)

func TestAYieldAfterRealWorkRestsLittleOrNotAtAll(t *testing.T) {
	const ms = time.Millisecond
	for _, c := range []struct {
		took       time.Duration
		progressed bool
		want       time.Duration
	}{{ms, false, time.Second}, {30 * ms, true, 70 * ms}, {100 * ms, false, 0}, {time.Hour, true, 0}} {
		if got := restAfterYield(c.took, c.progressed); got != c.want {
			t.Errorf("%+v: %v", c, got)
		}
	}
}
