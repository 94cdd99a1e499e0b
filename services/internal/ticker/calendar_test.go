package ticker

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

func mustParse(t *testing.T, spec, zone string) timetable {
	t.Helper()
	next, err := parse(spec, zone)
	if err != nil {
		t.Fatalf("%q: %v", spec, err)
	}
	return next
}

func TestDaysAsCrontabReadsThem(t *testing.T) {
	// 1 January 2027 is a Friday.
	for days, want := range map[string]string{
		"* * 7":              "3 10 17",
		"* * 5-7":            "1 2 3 8",
		"* * 1-7/2":          "1 3 4 6 8",
		"* * Fri-SUN":        "1 2 3 8",
		"* * sun-sun":        "3 10",
		"* * 0-7":            "1 2 3 4",
		"* * */2":            "2 3 5 7 9",
		"* * 1/2":            "1 4 6 8",
		"* January saturday": "2 9",
		"05,06 * ?":          "5 6",
		"13 * mon":           "4 11 13 18",
		"1-31/2 * mon":       "1 3 4 5",
		"*/2 * mon":          "11 25",
		"1-7 * */7":          "3",
		"1,* * mon":          "1 2 3",
		"*/90 * *":           "1",
	} {
		t.Run(days, func(t *testing.T) {
			next := mustParse(t, "0 0 "+days, "")
			tick := at("2026-12-31T12:00:00Z")
			for day := range strings.FieldsSeq(want) {
				tick = next(tick)
				if got := tick.Format("Jan 2 15:04"); got != "Jan "+day+" 00:00" {
					t.Fatalf("%s, want Jan %s", got, day)
				}
			}
		})
	}
}

func TestRareTicks(t *testing.T) {
	for _, c := range []struct{ spec, zone, after, want string }{
		{"0 * 30 4 *", "Africa/Cairo", "2027-01-02T00:00:00Z", "2027-04-30T01:00:00+03:00"},
		{"0 0 29 2 *", "", "2096-03-01T00:00:00Z", "2104-02-29T00:00:00Z"},
		{"0 0 29 2 */7", "", "2088-03-01T00:00:00Z", "2128-02-29T00:00:00Z"},
		{"TZ=Asia/Tokyo\t@YEARLY", "", "2027-01-02T00:00:00Z", "2028-01-01T00:00:00+09:00"},
	} {
		t.Run(c.spec, func(t *testing.T) {
			if tick := mustParse(t, c.spec, c.zone)(at(c.after)); !tick.Equal(at(c.want)) {
				t.Errorf("%v, want %s", tick, c.want)
			}
		})
	}
}

func TestReplicasAgreeOnARandomTime(t *testing.T) {
	start := at("2027-01-01T00:00:00Z")
	minutes := map[int]bool{}
	for hour := 1; hour < 24; hour++ {
		spec := fmt.Sprintf("10~40 %d * * *", hour)
		tick := mustParse(t, spec, "")(start)
		other := mustParse(t, spec, "")(start)
		if !tick.Equal(other) || tick.Minute() < 10 || tick.Minute() > 40 {
			t.Errorf("%s: %v and %v", spec, tick, other)
		}
		minutes[tick.Minute()] = true
	}
	if len(minutes) < 5 {
		t.Errorf("the minutes are not spread: %v", minutes)
	}
}

func TestABadSpecIsExplained(t *testing.T) {
	for spec, want := range map[string]string{
		"@every 1d":            "24h",
		"@every 10":            "such as 90s",
		"@every 10ms":          "1s or more",
		"@reboot":              "a service",
		"@fortnightly":         "@weekly",
		"* * * *":              "this has 4",
		"60 * * * *":           `minute "60": must be from 0 to 59`,
		"0 0 * * 8":            `day of the week "8": must be from 0 to 7`,
		"0 0 * sept *":         `month "sept": must be from 1 to 12, or a name such as jan`,
		"0 0 L * *":            `day of the month "L"`,
		"0 22-2 * * *":         "write 22-23,0-2",
		"0 0 * * fri-mon":      "write 5-7,0-1",
		"*/0 * * * *":          "the step",
		"0~30/5 * * * *":       "takes no step",
		", * * * *":            "has no value",
		"0 0 31 2,4 *":         "none of its months has",
		"TZ=Mars/Base @hourly": "Mars/Base",
	} {
		if _, err := parse(spec, ""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v, want %q", spec, err, want)
		}
	}
}

// A drawnField is the text of a random field, and the values that it was made from.
type drawnField struct {
	text   string
	values []int
}

func (f drawnField) has(value int) bool { return slices.Contains(f.values, value) }

// drawField favours the value near, so that ticks fall around the change of clocks.
func drawField(random *rand.Rand, low, high, near int, names ...string) drawnField {
	spell := func(value int) string {
		if value-low < len(names) && random.IntN(2) == 0 {
			return names[value-low]
		}
		return strconv.Itoa(value)
	}
	var items []string
	var values []int
	for range 1 + random.IntN(2) {
		first, last, step := low, high, 1
		item := "*"
		switch random.IntN(6) {
		case 0:
			step = 2 + random.IntN(5)
			item = fmt.Sprint("*/", step)
		case 1:
			first = low + random.IntN(high-low+1)
			last = first + random.IntN(high-first+1)
			step = 1 + random.IntN(3)
			item = fmt.Sprintf("%s-%s/%d", spell(first), spell(last), step)
			if last == 7 && first == 0 {
				item = fmt.Sprint("0-7/", step) // by name it would read sun-sun
			}
		case 2, 3, 4:
			first, last = near, near
			item = spell(near)
		}
		items = append(items, item)
		for value := first; value <= last; value += step {
			values = append(values, value)
		}
	}
	slices.Sort(values)
	return drawnField{strings.Join(items, ","), slices.Compact(values)}
}

type drawnSpec struct{ minute, hour, day, month, weekday drawnField }

func drawSpec(random *rand.Rand, near time.Time) drawnSpec {
	months := strings.Fields("jan FEB Mar apr MAY Jun jul AUG Sep oct NOV Dec")
	weekdays := strings.Fields("sun MON Tue wed THU Fri sat")
	return drawnSpec{
		minute:  drawField(random, 0, 59, random.IntN(60)),
		hour:    drawField(random, 0, 23, near.Hour()),
		day:     drawField(random, 1, 31, near.Day()),
		month:   drawField(random, 1, 12, int(near.Month()), months...),
		weekday: drawField(random, 0, 7, int(near.Weekday()), weekdays...),
	}
}

func (s drawnSpec) String() string {
	return strings.Join([]string{s.minute.text, s.hour.text, s.day.text, s.month.text, s.weekday.text}, " ")
}

func (s drawnSpec) matches(wall time.Time) bool {
	if !s.minute.has(wall.Minute()) || !s.hour.has(wall.Hour()) || !s.month.has(int(wall.Month())) {
		return false
	}
	day := s.day.has(wall.Day())
	weekday := s.weekday.has(int(wall.Weekday())) || s.weekday.has(int(wall.Weekday())+7)
	if s.day.text[0] == '*' || s.weekday.text[0] == '*' {
		return day && weekday
	}
	return day || weekday
}

// clockFace is what the clocks of loc show at t, as a time in UTC.
func clockFace(t time.Time, loc *time.Location) time.Time {
	t = t.In(loc)
	return time.Date(t.Year(), t.Month(), t.Day(), t.Hour(), t.Minute(), 0, 0, time.UTC)
}

// A glance is one look at the clock.
type glance struct {
	at, wall time.Time
	reached  []time.Time // the readings that the clock has now shown or passed for the first time
}

// watchClock looks at the clock every minute, as a daemon would, for a day either side of a change.
func watchClock(change time.Time, loc *time.Location) (glances []glance) {
	from, until := change.Add(-25*time.Hour), change.Add(25*time.Hour)
	highest := clockFace(from, loc)
	for now := from.Add(time.Minute); now.Before(until); now = now.Add(time.Minute) {
		g := glance{at: now, wall: clockFace(now, loc)}
		for highest.Before(g.wall) {
			highest = highest.Add(time.Minute)
			g.reached = append(g.reached, highest)
		}
		glances = append(glances, g)
	}
	return glances
}

func (s drawnSpec) ticks(glances []glance) (ticks []time.Time) {
	everyHour := len(s.hour.values) == 24
	for _, g := range glances {
		if everyHour && s.matches(g.wall) || !everyHour && slices.ContainsFunc(g.reached, s.matches) {
			ticks = append(ticks, g.at)
		}
	}
	return ticks
}

var specsPerChange = flag.Int("specs", 20, "how many random specs to try at each change of clocks")

func TestTicksAgreeWithAWalkOverEveryMinute(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, place := range []struct {
		zone string
		year int
	}{
		{"Europe/Berlin", 2027},
		{"Africa/Cairo", 2027},        // skips midnight
		{"America/Havana", 2027},      // repeats midnight
		{"America/Santiago", 2040},    // goes back to the day before
		{"America/Nuuk", 2027},        // skips the day's last hour
		{"Australia/Lord_Howe", 2027}, // moves by half an hour
		{"Antarctica/Troll", 2027},    // moves by two hours
		{"Pacific/Chatham", 2027},     // changes at 02:45
		{"Africa/Casablanca", 2025},   // changes for Ramadan
		{"Pacific/Apia", 2011},        // skipped 30 December
	} {
		loc, err := time.LoadLocation(place.zone)
		if err != nil {
			t.Fatal(err)
		}
		compared := 0
		for _, change := range clockChanges(loc, place.year) {
			glances := watchClock(change, loc)
			for range *specsPerChange {
				compared += compareAround(t, random, change, loc, glances)
			}
		}
		if compared < 100 {
			t.Errorf("%s: the specs had only %d ticks", place.zone, compared)
		}
	}
}

func clockChanges(loc *time.Location, year int) (changes []time.Time) {
	t := time.Date(year, 12, 31, 23, 0, 0, 0, loc)
	for {
		change, _ := t.ZoneBounds()
		if change.Year() != year {
			return changes
		}
		t = change.Add(-time.Second)
		if offset(t, loc) != offset(change, loc) {
			changes = append(changes, change)
		}
	}
}

// compareAround checks one random spec around a change of clocks, and returns how many ticks it had.
func compareAround(t *testing.T, random *rand.Rand, change time.Time, loc *time.Location, glances []glance) int {
	t.Helper()
	from, until := glances[0].at.Add(-time.Minute), glances[len(glances)-1].at
	nudge := time.Duration(random.IntN(120)-60) * time.Minute
	spec := drawSpec(random, clockFace(change.Add(-time.Minute), loc).Add(nudge))
	want := spec.ticks(glances)
	next, err := parse(spec.String(), loc.String())
	if err != nil {
		if len(want) > 0 || !strings.Contains(err.Error(), "never comes due") {
			t.Fatalf("%q: %v", spec, err)
		}
		return 0
	}

	starts := []time.Time{from}
	for range 10 {
		if len(want) > 0 {
			starts = append(starts, want[random.IntN(len(want))])
		}
		starts = append(starts, change.Add(time.Duration(random.Int64N(int64(6*time.Hour)))-3*time.Hour))
	}
	for _, after := range starts {
		got := next(after)
		i, onTick := slices.BinarySearchFunc(want, after, time.Time.Compare)
		if onTick {
			i++
		}
		if i < len(want) && !got.Equal(want[i]) {
			t.Fatalf("%q after %v: %v, want %v", spec, after.In(loc), got.In(loc), want[i].In(loc))
		}
		if i == len(want) && !got.After(until) {
			t.Fatalf("%q after %v: %v, want no tick so soon", spec, after.In(loc), got.In(loc))
		}
	}
	return len(want)
}
