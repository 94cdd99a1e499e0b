package ticker

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

// A calendar is the readings of a wall clock that a cron spec selects. It knows
// nothing of zones: a reading is written as a time in UTC.
type calendar struct {
	seconds, minutes, hours, days, months, weekdays set

	// eitherDay has a date match by its day of the month or by its day of the
	// week. Without it, both must match.
	eitherDay bool
}

var namedSpecs = map[string]string{
	"@yearly":   "0 0 1 1 *",
	"@annually": "0 0 1 1 *",
	"@monthly":  "0 0 1 * *",
	"@weekly":   "0 0 * * 0",
	"@daily":    "0 0 * * *",
	"@midnight": "0 0 * * *",
	"@hourly":   "0 * * * *",
}

// parseCalendar reads crontab's five fields, six with seconds first, or a name such as @daily.
func parseCalendar(spec string) (calendar, error) {
	texts, err := sixFields(spec)
	if err != nil {
		return calendar{}, err
	}
	var sets [len(fields)]set
	for i, f := range fields {
		sets[i], err = f.parse(texts[i], strings.Join(texts, " "))
		if err != nil {
			return calendar{}, err
		}
	}
	c := calendar{seconds: sets[0], minutes: sets[1], hours: sets[2], days: sets[3], months: sets[4], weekdays: sets[5]}
	if c.weekdays.has(lateSunday) {
		c.weekdays.add(int(time.Sunday))
	}
	// crontab looks at the first character alone, so */2 counts as a star.
	c.eitherDay = !isStar(texts[3][:1]) && !isStar(texts[5][:1])
	if c.next(time.Time{}).IsZero() {
		return calendar{}, errors.New("it never comes due, as none of its months has such a day")
	}
	return c, nil
}

func sixFields(spec string) ([]string, error) {
	if strings.EqualFold(spec, "@reboot") {
		return nil, errors.New("@reboot is not a time; to run something at each start, add a service")
	}
	if strings.HasPrefix(spec, "@") {
		spec = namedSpecs[strings.ToLower(spec)]
		if spec == "" {
			return nil, errors.New("the names are @hourly, @daily, @weekly, @monthly, @yearly and @every")
		}
	}
	texts := strings.Fields(spec)
	switch len(texts) {
	case 5:
		return append([]string{"0"}, texts...), nil
	case 6:
		return texts, nil
	default:
		return nil, fmt.Errorf("not a cron spec, which has 5 fields (minute, hour, day of the month, month, "+
			"day of the week) or 6 with the second first; this has %d", len(texts))
	}
}

// longestWait is the most years between two dates of a calendar: those between
// two 29 Februaries on the same day of the week.
const longestWait = 40

// next returns the first reading after wall, or zero if there is none.
func (c calendar) next(wall time.Time) time.Time {
	limit := wall.AddDate(longestWait+1, 0, 0)
	wall = startOfNext(time.Second, wall)
	for wall.Before(limit) {
		switch {
		case !c.hasDate(wall):
			wall = startOfNext(24*time.Hour, wall)
		case !c.hours.has(wall.Hour()):
			wall = startOfNext(time.Hour, wall)
		case !c.minutes.has(wall.Minute()):
			wall = startOfNext(time.Minute, wall)
		case !c.seconds.has(wall.Second()):
			wall = startOfNext(time.Second, wall)
		default:
			return wall
		}
	}
	return time.Time{}
}

func (c calendar) hasDate(wall time.Time) bool {
	if !c.months.has(int(wall.Month())) {
		return false
	}
	day := c.days.has(wall.Day())
	weekday := c.weekdays.has(int(wall.Weekday()))
	if c.eitherDay {
		return day || weekday
	}
	return day && weekday
}

func (c calendar) hasEveryHour() bool { return c.hours == 1<<24-1 }

func startOfNext(unit time.Duration, t time.Time) time.Time { return t.Truncate(unit).Add(unit) }
