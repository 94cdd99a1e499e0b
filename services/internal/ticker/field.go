package ticker

import (
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"
)

// A set holds numbers from 0 to 63.
type set uint64

func (s set) has(n int) bool { return s&(1<<n) != 0 }

func (s *set) add(n int) { *s |= 1 << n }

// A field is one position of a cron spec.
type field struct {
	name      string
	low, high int
	names     []string // of the values, from low up
}

const (
	dayOfWeek  = "day of the week"
	lateSunday = 7 // Sunday is both 0 and 7
)

var fields = [...]field{
	{name: "second", high: 59},
	{name: "minute", high: 59},
	{name: "hour", high: 23},
	{name: "day of the month", low: 1, high: 31},
	{name: "month", low: 1, high: 12, names: strings.Fields(
		"january february march april may june july august september october november december")},
	{name: dayOfWeek, high: lateSunday, names: strings.Fields(
		"sunday monday tuesday wednesday thursday friday saturday")},
}

// A span is one item of a field's list: every step-th value from first to last.
type span struct{ first, last, step int }

// parse reads a field's text. The whole spec decides what a ~ picks.
func (f field) parse(text, spec string) (set, error) {
	var values set
	for item := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' }) {
		s, err := f.parseItem(item, spec)
		if err != nil {
			return 0, fmt.Errorf("%s %q: %w", f.name, item, err)
		}
		for n := s.first; n <= s.last; n += s.step {
			values.add(n)
		}
	}
	if values == 0 {
		return 0, fmt.Errorf("%s %q: has no value", f.name, text)
	}
	return values, nil
}

func (f field) parseItem(item, spec string) (span, error) {
	bounds, stepText, hasStep := strings.Cut(item, "/")
	if strings.Contains(bounds, "~") {
		if hasStep {
			return span{}, errors.New("a ~ picks one value, and takes no step")
		}
		return f.pick(bounds, spec)
	}

	s, err := f.parseBounds(bounds)
	if err != nil || !hasStep {
		return s, err
	}
	step, err := strconv.ParseUint(stepText, 10, 30)
	if err != nil || step == 0 {
		return span{}, errors.New("the step must be a whole number, 1 or more")
	}
	s.step = int(step)
	if !strings.Contains(bounds, "-") { // 5/15 runs from 5 to the end
		s.last = max(s.first, f.end())
	}
	return s, nil
}

// parseBounds reads a star, a value, or a range of values.
func (f field) parseBounds(text string) (span, error) {
	if isStar(text) {
		return span{f.low, f.end(), 1}, nil
	}
	firstText, lastText, isRange := strings.Cut(text, "-")
	if !isRange {
		lastText = firstText
	}
	first, firstErr := f.parseValue(firstText)
	last, lastErr := f.parseValue(lastText)
	if err := cmp.Or(firstErr, lastErr); err != nil {
		return span{}, err
	}
	if f.name == dayOfWeek && first > 0 && last == 0 { // fri-sun
		last = lateSunday
	}
	if first > last {
		return span{}, fmt.Errorf("a range cannot run backwards; write %d-%d,%d-%d", first, f.high, f.low, last)
	}
	return span{first, last, 1}, nil
}

// pick reads a range such as 10~40, in which either bound may be left out. Where
// cronie picks a value at random, it goes by the spec, so that replicas agree.
func (f field) pick(text, spec string) (span, error) {
	first, last, _ := strings.Cut(text, "~")
	s, err := f.parseBounds(cmp.Or(first, strconv.Itoa(f.low)) + "-" + cmp.Or(last, strconv.Itoa(f.high)))
	if err != nil {
		return span{}, err
	}
	hash := int(crc32.ChecksumIEEE([]byte(f.name+spec)) >> 1)
	value := s.first + hash%(s.last-s.first+1)
	return span{value, value, 1}, nil
}

func (f field) parseValue(text string) (int, error) {
	for i, name := range f.names {
		if strings.EqualFold(text, name[:3]) || strings.EqualFold(text, name) {
			return f.low + i, nil
		}
	}
	if n, err := strconv.Atoi(text); err == nil && n >= f.low && n <= f.high {
		return n, nil
	}
	if f.names != nil {
		return 0, fmt.Errorf("must be from %d to %d, or a name such as %s", f.low, f.high, f.names[0][:3])
	}
	return 0, fmt.Errorf("must be from %d to %d", f.low, f.high)
}

// end is where a range with no upper bound stops. The week stops at Saturday.
func (f field) end() int {
	if f.name == dayOfWeek {
		return lateSunday - 1
	}
	return f.high
}

func isStar(text string) bool { return text == "*" || text == "?" }
