package ticker

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"time"
	_ "time/tzdata" // a container often has no zone files
)

// A timetable returns the first tick after a time, or zero if there is none.
type timetable func(time.Time) time.Time

// splitZone returns a spec's words and its zone. One at its start, as TZ=name or CRON_TZ=name, wins over zone.
func splitZone(spec, zone string) ([]string, string) {
	words := strings.Fields(spec)
	if len(words) > 0 && strings.HasPrefix(strings.TrimPrefix(words[0], "CRON_"), "TZ=") {
		_, zone, _ = strings.Cut(words[0], "=")
		words = words[1:]
	}
	return words, cmp.Or(zone, "UTC")
}

var zones sync.Map // of *time.Location, by name

// loadZone reads each zone's file once.
func loadZone(name string) (*time.Location, error) {
	known, _ := zones.Load(name)
	if loc, ok := known.(*time.Location); ok {
		return loc, nil
	}
	loc, err := time.LoadLocation(name)
	if err == nil {
		zones.Store(name, loc)
	}
	return loc, err
}

func parse(spec, zone string) (timetable, error) {
	words, zone := splitZone(spec, zone)
	loc, err := loadZone(zone)
	if err != nil {
		return nil, err
	}
	if len(words) > 0 && strings.EqualFold(words[0], "@every") {
		return parseEvery(strings.Join(words[1:], " "))
	}
	c, err := parseCalendar(strings.Join(words, " "))
	if err != nil {
		return nil, err
	}
	return zonedCalendar{c, loc}.nextTick, nil
}

func parseEvery(text string) (timetable, error) {
	every, err := time.ParseDuration(text)
	if err != nil {
		return nil, fmt.Errorf("%q is not a duration such as 90s, 10m or 1h30m; "+
			"the largest unit is h, so a day is 24h and a week 168h", text)
	}
	if every < time.Second {
		return nil, errors.New("@every needs a duration of 1s or more")
	}
	// Counted from a fixed time, and not from the start, so that replicas agree.
	return func(t time.Time) time.Time { return startOfNext(every, t) }, nil
}

// A zonedCalendar is a calendar on the clocks of one zone, which may skip a reading or repeat it.
type zonedCalendar struct {
	calendar
	loc *time.Location
}

// changeMargin is no less than any zone's offset, and less than half the time between two changes of its clocks.
const changeMargin = 24 * time.Hour

func (z zonedCalendar) nextTick(after time.Time) (earliest time.Time) {
	// If the clocks are about to go back, readings that have passed come again.
	lowestOffset := min(offset(after, z.loc), offset(after.Add(changeMargin), z.loc))
	for wall := z.next(after.UTC().Add(lowestOffset)); !wall.IsZero(); wall = z.next(wall) {
		ticks := z.ticks(wall)
		for _, tick := range ticks {
			if tick.After(after) && (earliest.IsZero() || tick.Before(earliest)) {
				earliest = tick
			}
		}
		if len(ticks) > 0 && ticks[0].After(after) {
			break // no later reading has an earlier tick
		}
	}
	return earliest
}

// ticks returns the ticks of one reading, in order. A calendar that has every
// hour keeps its pace through a change of clocks, and ticks whenever they show
// the reading. Any other ticks once: when they first show it, or jump over it.
func (z zonedCalendar) ticks(wall time.Time) []time.Time {
	before := offset(wall.Add(-changeMargin), z.loc)
	after := offset(wall.Add(changeMargin), z.loc)
	var showings []time.Time
	for _, candidate := range slices.Compact([]time.Duration{before, after}) {
		if t := wall.Add(-candidate); offset(t, z.loc) == candidate {
			showings = append(showings, t)
		}
	}
	switch {
	case z.hasEveryHour():
		return showings
	case len(showings) > 0:
		return showings[:1]
	default:
		jump, _ := wall.Add(-before).In(z.loc).ZoneBounds()
		return []time.Time{jump}
	}
}

func offset(t time.Time, loc *time.Location) time.Duration {
	_, seconds := t.In(loc).Zone()
	return time.Duration(seconds) * time.Second
}

// latest returns the last n ticks in (after, until], in order. It looks back ever
// further, so that a long downtime costs no more than a short one.
func (next timetable) latest(n int, after, until time.Time) []time.Time {
	for span := time.Second; ; span *= 2 {
		from := until.Add(-span)
		whole := !from.After(after) || span > math.MaxInt64/2
		if whole {
			from = after
		}
		var ticks []time.Time
		for tick := next(from); !tick.IsZero() && !tick.After(until); tick = next(tick) {
			ticks = append(ticks[max(len(ticks)+1-n, 0):], tick)
		}
		if whole || len(ticks) == n {
			return ticks
		}
	}
}
