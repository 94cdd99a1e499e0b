package ticker

import (
	"strings"
	"testing"
	"time"
)

func at(text string) time.Time {
	t, err := time.Parse(time.RFC3339, text)
	if err != nil {
		panic(err)
	}
	return t
}

func TestTicks(t *testing.T) {
	// In 2027 Berlin skips 02:00 to 03:00 on 28 March, and repeats it on 31 October.
	for _, c := range []struct{ name, spec, zone, after, want string }{
		{"skipped time", "30 2 * * *", "Europe/Berlin", "2027-03-27T12:00:00Z", "2027-03-28T03:00:00+02:00 2027-03-29T02:30:00+02:00"},
		{"two skipped times", "0,30 2 * * *", "Europe/Berlin", "2027-03-27T12:00:00Z", "2027-03-28T03:00:00+02:00 2027-03-29T02:00:00+02:00"},
		{"repeated time", "30 2 * * *", "Europe/Berlin", "2027-10-30T12:00:00Z", "2027-10-31T02:30:00+02:00 2027-11-01T02:30:00+01:00"},
		{"from the repeat", "30 2 * * *", "Europe/Berlin", "2027-10-31T02:10:00+01:00", "2027-11-01T02:30:00+01:00"},
		{"hourly", "30 * * * *", "Europe/Berlin", "2027-10-31T02:00:00+02:00", "2027-10-31T02:30:00+02:00 2027-10-31T02:30:00+01:00"},
		{"skipped midnight", "@daily", "America/Santiago", "2027-09-04T12:00:00Z", "2027-09-05T01:00:00-03:00 2027-09-06T00:00:00-03:00"},
		{"zone in the spec", "CRON_TZ=Asia/Tokyo 0 9 * * MON", "", "2027-01-01T00:00:00Z", "2027-01-04T09:00:00+09:00"},
		{"seconds", "*/20 * * * * *", "", "2027-01-01T00:00:20Z", "2027-01-01T00:00:40Z 2027-01-01T00:01:00Z"},
		{"every", "@every 15m", "", "2027-01-01T00:07:00Z", "2027-01-01T00:15:00Z 2027-01-01T00:30:00Z"},
	} {
		next, err := parse(c.spec, c.zone)
		if err != nil {
			t.Fatal(c.name, err)
		}
		tick := at(c.after)
		for _, want := range strings.Fields(c.want) {
			if tick = next(tick); !tick.Equal(at(want)) {
				t.Errorf("%s: %v, want %s", c.name, tick, want)
			}
		}
	}
}

func TestBadSpecs(t *testing.T) {
	for _, spec := range []string{"", "often", "61 * * * *", "0 0 30 2 *", "@every 1ms", "@every", "TZ=Mars/Base 0 0 * * *", "TZ=UTC", "TZ=UTC TZ=UTC"} {
		if _, err := parse(spec, ""); err == nil {
			t.Errorf("%q was accepted", spec)
		}
	}
}
