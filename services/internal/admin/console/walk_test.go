package console_test

import (
	"context"
	"encoding/json"
	"errors"
	"html"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/hibiken/asynq"

	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/internal/admin/console"
	"github.com/lastcall/lastcall/services/jobs"
	"github.com/lastcall/lastcall/services/scheduler"
	"github.com/lastcall/lastcall/services/worker"
)

// markup would end an attribute, a query or a path, and begin an element.
const markup = `'"><x-mark/../?a=1&b#`

// withMarkup has it in all that a user names.
func withMarkup(a *app.App) error {
	child := jobs.Define(a.Jobs, markup+"child", func(ctx context.Context, _ string) error { return jobs.SetResult(ctx, markup) })
	jobs.Define(a.Jobs, markup, func(ctx context.Context, _ string) error {
		if _, err := jobs.Step(ctx, markup, func(context.Context) (string, error) { return markup, nil }); err != nil {
			return err
		}
		if _, err := child.Gather(ctx, markup+"s", []string{markup}); err != nil {
			return err
		}
		panic(markup)
	}, jobs.Queue(markup), jobs.MaxAttempts(1))
	worker.Handle(a.Tasks, markup+"task", func(context.Context, string) error { return errors.New(markup) })
	a.Schedule(scheduler.Entry{Name: markup, Spec: "0 0 29 2 *", Type: markup, Payload: markup})
	a.Check("storage", func(context.Context) error { return errors.New(markup) })
	return nil
}

func (o operator) addMarkup() (jobID string) {
	ctx := o.t.Context()
	job, err := o.Jobs.Submit(ctx, markup, markup, jobs.Tenant(markup), jobs.InOrder(markup), jobs.IdempotencyKey(markup))
	o.must(err)
	_, err = o.Jobs.Submit(ctx, markup, markup, jobs.Tenant(markup), jobs.InOrder(markup))
	o.must(err)
	_, err = o.Queue.Enqueue(ctx, markup+"task", markup, asynq.TaskID(markup), asynq.Queue(markup), asynq.MaxRetry(0))
	o.must(err)
	o.must(o.Schedules.Put(ctx, scheduler.Entry{Name: markup + "stored", Spec: "0 0 29 2 *", Type: markup, Payload: markup}))
	quoted, _ := json.Marshal(markup)
	o.addInstance(markup, markup, "2 minutes", "1 minute",
		`{"failed":true,"cause":`+string(quoted)+`,"drains":[{"service":`+string(quoted)+`,"seconds":1}]}`)
	o.WaitIdle()
	return job.ID
}

var targets = regexp.MustCompile(`(href|src|formaction)="([/?][^"]*)"`)

// A walk follows every link and presses every button.
type walk struct {
	operator
	routes     *http.ServeMux
	reached    map[string]bool // patterns
	withMarkup map[string]bool // those that showed it
	known      map[string]bool // the shapes of requests
	todo       []string
}

var values = regexp.MustCompile(`=[^&]*`)

// add passes over a request that differs from an earlier one only in the values of its query.
func (w *walk) add(request string) {
	shape := values.ReplaceAllString(request, "")
	if !w.known[shape] {
		w.known[shape] = true
		w.todo = append(w.todo, request)
	}
}

// next prefers a page, so that each is seen before a button changes it.
func (w *walk) next() string {
	i := max(slices.IndexFunc(w.todo, func(request string) bool { return strings.HasPrefix(request, "GET") }), 0)
	request := w.todo[i]
	w.todo = slices.Delete(w.todo, i, i+1)
	return request
}

func (w *walk) patternOf(request string) string {
	method, path, _ := strings.Cut(request, " ")
	_, pattern := w.routes.Handler(httptest.NewRequest(method, path, nil))
	return pattern
}

func (w *walk) checkGuard(request string) {
	expect := func(want int, headers ...string) {
		if got := w.send(request, headers...); got.status != want {
			w.t.Errorf("%s with %q: %d, want %d", request, headers, got.status, want)
		}
	}
	expect(http.StatusUnauthorized, "Authorization", "")
	expect(http.StatusUnauthorized, "Authorization", "Bearer wrong", "Sec-Fetch-Dest", "document")
	expect(http.StatusForbidden, "Sec-Fetch-Site", "cross-site", "Sec-Fetch-Dest", "empty")
	expect(http.StatusForbidden, "Sec-Fetch-Site", "cross-site", "Sec-Fetch-Dest", "iframe")

	fromElsewhere := []string{"Sec-Fetch-Site", "cross-site", "Sec-Fetch-Dest", "document"}
	if !strings.HasPrefix(w.patternOf(request), "GET") {
		expect(http.StatusForbidden, fromElsewhere...)
	} else if got := w.send(request, fromElsewhere...); got.status == http.StatusForbidden {
		w.t.Errorf("a link to %s cannot be shared", request)
	}
}

func (w *walk) visit(request string) {
	w.checkGuard(request)
	pattern := w.patternOf(request)
	if pattern == "" { // an asset, the metrics or the profiles
		return
	}
	w.reached[pattern] = true
	page := w.send(request)
	if strings.Contains(page.body, "<x-mark") || strings.Contains(page.body, "ZgotmplZ") {
		w.t.Errorf("%s has text as markup: %s", request, page.body)
	}
	if !strings.Contains(page.header.Get("Content-Security-Policy"), "default-src 'self'") {
		w.t.Errorf("%s answers %d with no policy: %s", request, page.status, page.body)
	}
	if page.has(markup) || page.has(strings.ReplaceAll(markup, `"`, `\"`)) {
		w.withMarkup[pattern] = true
	}
	base, err := url.Parse(page.path)
	w.must(err)
	for _, match := range targets.FindAllStringSubmatch(page.body, -1) {
		target, err := base.Parse(html.UnescapeString(match[2]))
		w.must(err)
		method := "GET "
		if match[1] == "formaction" {
			method = "POST "
		}
		w.add(method + target.RequestURI())
	}
}

func TestEveryRouteIsGuardedAndKeepsTextAsText(t *testing.T) {
	o := start(t, withMarkup)
	failed := o.addMarkup()
	o.sees("/", "job has failed", "1 failed task", "1 line blocked")
	w := &walk{
		operator: o, routes: http.NewServeMux(),
		reached: map[string]bool{}, withMarkup: map[string]bool{}, known: map[string]bool{},
	}
	for _, pattern := range console.Routes() {
		w.routes.Handle(pattern, http.NotFoundHandler())
	}
	escaped := url.QueryEscape(markup)
	for _, request := range []string{ // what the front page has no link to, and what is typed into a form
		"GET /", "GET /jobs/" + failed, "GET /failures", "GET /find?id=x" + escaped, "GET /schedules?prefix=" + escaped,
		"GET /jobs?status=failed&type=" + escaped + "&queue=" + escaped + "&tenant=" + escaped + "&key=" + escaped + "&error=" + escaped,
		"GET /tasks?status=failed&queue=" + escaped + "&error=" + escaped, "GET /bulk/" + escaped,
		"POST /actions/resume?queue=" + escaped, "POST /actions/stop?id=" + escaped,
	} {
		w.add(request)
	}
	for len(w.todo) > 0 {
		w.visit(w.next())
	}
	for _, pattern := range console.Routes() {
		if !w.reached[pattern] {
			t.Errorf("the walk did not reach %s", pattern)
		} else if strings.HasPrefix(pattern, "GET") && !w.withMarkup[pattern] {
			t.Errorf("%s showed no text of a user's", pattern)
		}
	}
}
