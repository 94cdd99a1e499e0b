package scheduler

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"strings"
	"time"
	_ "time/tzdata" // a container often has no zone files

	"github.com/robfig/cron/v3"
)

// A timetable returns the first tick after a time, or zero if there is none.
type timetable func(time.Time) time.Time

var parser = cron.NewParser(cron.SecondOptional | cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Descriptor)

func parse(spec, zone string) (timetable, error) {
	spec = strings.TrimSpace(spec)
	if prefix, rest, _ := strings.Cut(spec, " "); strings.HasPrefix(strings.TrimPrefix(prefix, "CRON_"), "TZ=") {
		_, zone, _ = strings.Cut(prefix, "=")
		spec = strings.TrimSpace(rest)
	}
	loc, err := time.LoadLocation(cmp.Or(zone, "UTC"))
	if err != nil {
		return nil, err
	}
	if text, ok := strings.CutPrefix(spec, "@every "); ok {
		every, err := time.ParseDuration(strings.TrimSpace(text))
		if err != nil || every < time.Second {
			return nil, errors.New("@every needs a duration of 1s or more")
		}
		// Counted from a fixed time, and not from the start, so that replicas agree.
		return func(t time.Time) time.Time { return t.Truncate(every).Add(every) }, nil
	}

	if strings.Contains(spec, "=") { // cron panics on a zone that no spec follows
		return nil, errors.New("not a cron spec")
	}
	parsed, err := parser.Parse(spec)
	fields, ok := parsed.(*cron.SpecSchedule)
	if !ok {
		return nil, fmt.Errorf("not a cron spec: %w", err)
	}
	next := timetable(fields.Next)
	if fields.Location = loc; bits.OnesCount64(fields.Hour<<1) < 24 { // the top bit marks a star
		fields.Location, next = time.UTC, byWallClock(fields.Next, loc)
	}
	if next(time.Now()).IsZero() {
		return nil, errors.New("it never comes due")
	}
	return next, nil
}

// byWallClock gives each time of day one tick. Left to itself, cron skips a
// time that daylight saving removes, and fires twice for one that it repeats.
func byWallClock(next timetable, loc *time.Location) timetable {
	return func(after time.Time) time.Time {
		for wall := next(after.Add(offset(after, loc)).UTC()); !wall.IsZero(); wall = next(wall) {
			if tick := firstShowing(wall, loc); tick.After(after) {
				return tick
			}
		}
		return time.Time{}
	}
}

// firstShowing is when the clocks of loc first show wall, or jump over it.
func firstShowing(wall time.Time, loc *time.Location) time.Time {
	before, after := offset(wall.Add(-24*time.Hour), loc), offset(wall.Add(24*time.Hour), loc)
	for _, o := range []time.Duration{before, after} {
		if t := wall.Add(-o); offset(t, loc) == o {
			return t
		}
	}
	jump, _ := wall.Add(-before).In(loc).ZoneBounds()
	return jump
}

func offset(t time.Time, loc *time.Location) time.Duration {
	_, seconds := t.In(loc).Zone()
	return time.Duration(seconds) * time.Second
}

// latest returns the last tick in (after, until], or zero. It looks back ever
// further, so that a long downtime costs no more than a short one.
func (next timetable) latest(after, until time.Time) (last time.Time) {
	for span := time.Second; ; span *= 2 {
		from := until.Add(-span)
		whole := !from.After(after)
		if whole {
			from = after
		}
		for tick := next(from); !tick.IsZero() && !tick.After(until); tick = next(tick) {
			last = tick
		}
		if whole || !last.IsZero() {
			return last
		}
	}
}
