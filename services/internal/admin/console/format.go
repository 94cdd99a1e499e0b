package console

import (
	"fmt"
	"html/template"
	"maps"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/lastcall/lastcall/services/internal/jobstore"
)

var funcs = template.FuncMap{
	"base":     path.Base,
	"join":     strings.Join,
	"list":     func(items ...string) []string { return items },
	"depth":    func(path string) int { return strings.Count(path, "/") },
	"words":    func(name string) string { return strings.ReplaceAll(name, "_", " ") },
	"since":    func(t time.Time) string { return brief(time.Since(t)) },
	"between":  func(from, to time.Time) string { return brief(to.Sub(from)) },
	"utc":      func(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") },
	"number":   number,
	"plural":   plural,
	"readable": jobstore.Readable,
	"relative": relative,
	"seconds":  seconds,
	"brief":    brief,
	"clip":     clip,
	"capital":  capital,
	"taskLink": taskLink,
}

func brief(d time.Duration) string {
	switch {
	case d < time.Second:
		return max(d, 0).Round(time.Millisecond).String()
	case d < 10*time.Second:
		return d.Round(100 * time.Millisecond).String()
	case d < 10*time.Minute:
		return strings.Replace(d.Round(time.Second).String(), "m0s", "m", 1)
	case d < 48*time.Hour:
		return strings.Replace(strings.TrimSuffix(d.Round(time.Minute).String(), "0s"), "h0m", "h", 1)
	}
	return fmt.Sprintf("%dd", d/(24*time.Hour))
}

func seconds(s float64) string { return brief(time.Duration(s * float64(time.Second))) }

func relative(t time.Time) string {
	distance := time.Since(t).Abs().Round(time.Second)
	if distance > time.Minute {
		distance = distance.Round(time.Minute)
	}
	switch {
	case distance == 0:
		return "just now"
	case t.After(time.Now()):
		return "in " + brief(distance)
	}
	return brief(distance) + " ago"
}

func number(n int) string { return jobstore.Thousands(n) }

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return number(n) + " " + noun + "s"
}

func clip(characters int, text string) string { return jobstore.Clip(text, characters) }

// capital is for the console's own words, which begin in ASCII.
func capital(text string) string {
	first := min(len(text), 1)
	return strings.ToUpper(text[:first]) + text[first:]
}

// link is a path with a query, changed by names and values in turn. An empty value removes its name.
func link(path string, query url.Values, changes ...string) string {
	changed := url.Values{}
	maps.Copy(changed, query)
	for pair := range slices.Chunk(changes, 2) {
		changed.Set(pair[0], pair[1])
	}
	maps.DeleteFunc(changed, func(name string, _ []string) bool { return changed.Get(name) == "" })
	if len(changed) == 0 {
		return path
	}
	return path + "?" + changed.Encode()
}

func jobLink(id string) string { return "/jobs/" + url.PathEscape(id) }

// taskLink has the ID in the query, as it may be any text, such as "..".
func taskLink(queue, id string) string { return link("/task", nil, "queue", queue, "id", id) }
