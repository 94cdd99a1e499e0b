package console_test

import (
	"context"
	"errors"
	"fmt"
	"html"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/lib/pq"

	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/services/jobs"
	"github.com/lastcall/lastcall/services/scheduler"
	"github.com/lastcall/lastcall/services/worker"
)

const token = "the-token"

// An operator uses the console as a browser without the script would.
type operator struct {
	*apptest.App
	t *testing.T
}

func start(t *testing.T, setup app.Setup, services ...string) operator {
	t.Parallel()
	cfg := apptest.Servers(t)
	cfg.APIToken = token
	cfg.HealthCheckTimeout = time.Minute
	if services != nil {
		cfg.Services = services
	}
	return operator{apptest.StartOn(t, cfg, setup), t}
}

func nothing(*app.App) error { return nil }

func (o operator) must(err error) {
	o.t.Helper()
	if err != nil {
		o.t.Fatal(err)
	}
}

type answer struct {
	status     int
	header     http.Header
	path, body string // after any redirect
}

// send makes a request such as "GET /" with the password, and headers as names and values in turn.
func (o operator) send(request string, headers ...string) answer {
	o.t.Helper()
	method, path, _ := strings.Cut(request, " ")
	r, err := http.NewRequestWithContext(o.t.Context(), method, o.AdminURL+path, nil)
	o.must(err)
	r.SetBasicAuth("", token)
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	response, err := http.DefaultClient.Do(r)
	o.must(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	o.must(err)
	return answer{response.StatusCode, response.Header, response.Request.URL.RequestURI(), string(body)}
}

var tags = regexp.MustCompile(`<[^>]*>`)

// text is the page's words, each after one space.
func (a answer) text() string {
	return strings.Join(strings.Fields(html.UnescapeString(tags.ReplaceAllString(a.body, " "))), " ")
}

func (a answer) has(wants ...string) bool {
	rest := a.text()
	for _, want := range wants {
		var found bool
		if _, rest, found = strings.Cut(rest, want); !found {
			return false
		}
	}
	return true
}

// sees waits until a page has the texts, in this order.
func (o operator) sees(path string, wants ...string) (page answer) {
	o.t.Helper()
	shown := false
	defer func() {
		if !shown {
			o.t.Log(page.text())
		}
	}()
	apptest.Eventually(o.t, fmt.Sprintf("%s shows %q", path, wants), func() bool {
		page = o.send("GET " + path)
		return page.has(wants...)
	})
	shown = true
	return page
}

// attribute returns what the pattern captures in a page.
func (o operator) attribute(page answer, pattern string) string {
	o.t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(page.body)
	if match == nil {
		o.t.Fatalf("%s lacks %s: %s", page.path, pattern, page.text())
	}
	return html.UnescapeString(match[1])
}

// press posts to the first button whose label begins so, and expects the texts in the answer.
func (o operator) press(page answer, label string, wants ...string) answer {
	o.t.Helper()
	outcome := o.send("POST " + o.attribute(page, `aria-label="`+regexp.QuoteMeta(label)+`[^>]* formaction="([^"]*)"`))
	if !outcome.has(wants...) {
		o.t.Errorf("%s: want %q in: %s", label, wants, outcome.text())
	}
	return outcome
}

func (o operator) follow(page answer, text string) string {
	o.t.Helper()
	return o.attribute(page, `href="([^"]*)"[^>]*>(?:<b>)?`+regexp.QuoteMeta(text))
}

func (o operator) addFailed(n int, jobType, failure string) {
	o.DB.MustExec(`INSERT INTO lastcall_jobs (id, type, queue, payload, max_attempts, timeout_ms, run_at)
		SELECT gen_random_uuid(), $1, 'mail', i::text::json, 1, 60000, now() FROM generate_series(1, $2) i`, jobType, n)
	o.DB.MustExec(`UPDATE lastcall_jobs SET status = 'failed', last_error = format($2, payload::text),
		finished_at = now() - payload::text::int * interval '1 second' WHERE type = $1 AND status = 'pending'`, jobType, failure)
}

func (o operator) addInstance(name, version, startedAgo, seenAgo, shutdown string) {
	o.DB.MustExec(`INSERT INTO lastcall_instances VALUES
		($1, $1, $2, '{api}', now() - $3::interval, now() - $4::interval, nullif($5, '')::json)`,
		name, version, startedAgo, seenAgo, shutdown)
}

func TestThreeHundredFailuresAreFoundAndRetriedAtOnce(t *testing.T) {
	o := start(t, nothing, "api")
	o.addFailed(300, "welcome", "mailbox %s is full")
	o.addFailed(7, "invoice", "no such customer")

	overview := o.sees("/", "Needs attention", "300 welcome jobs have failed", "mailbox 1 is full", "7 invoice jobs")
	list := o.sees(o.follow(overview, "300 welcome"), "Failed 300", "mailbox 1 is", "mailbox 2 is", "mailbox 50 is")
	o.sees(o.follow(list, "Next page"), "mailbox 51 is", "mailbox 100 is", "First page")

	groups := o.sees("/failures", "300 × welcome", "7 × invoice")
	question := o.press(groups, "Retry all welcome", "Retry 300 failed jobs")
	o.addFailed(1, "welcome", "mailbox %s is full") // after the count, so it is left alone
	o.press(question, "Retry 300")
	o.sees(question.path, "finished", "Retried 300")
	o.sees("/jobs?queue=mail", "Waiting 300", "Failed 8")
}

func TestAJobsPageHasAllOfIt(t *testing.T) {
	long := strings.Repeat("long ", 200) + "a & b"
	o := start(t, func(a *app.App) error {
		child := jobs.Define(a.Jobs, "child", func(context.Context, int) error { return nil })
		jobs.Define(a.Jobs, "parent", func(ctx context.Context, _ string) error {
			if worker.Current(ctx).Attempt == 1 {
				return jobs.RetryAfter(errors.New("error "+long), time.Millisecond)
			}
			if _, err := jobs.Step(ctx, "plan", func(context.Context) (string, error) { return "planned", nil }); err != nil {
				return err
			}
			if _, err := child.Gather(ctx, "parts", make([]int, 51)); err != nil {
				return err
			}
			return jobs.SetResult(ctx, "result "+long)
		})
		return nil
	})
	job, err := o.Jobs.Submit(t.Context(), "parent", "payload "+long)
	o.must(err)
	page := o.sees("/find?id=job:"+job.ID+":1", "parent completed", "payload "+long, "result "+long,
		"Attempt 1: failed", "error "+long, "Attempt 2: parked", "Attempt 2: completed", "plan", "planned", "parts 51 of 51 ended")
	last := o.sees(o.follow(page, "Next page"), "child completed", "First page")
	o.sees(o.follow(last, "child"), "Parent "+job.ID)
	if missing := o.sees("/find?id=nonsense", "No job or task has the ID nonsense"); missing.status != http.StatusNotFound {
		t.Error(missing.status)
	}
}

func TestAScheduleIsRunNowOnceAndShowsItsLastRun(t *testing.T) {
	const never = "0 0 29 2 *"
	setup := func(a *app.App) error {
		jobs.Define(a.Jobs, "report", func(context.Context, string) error { return errors.New("no paper") })
		a.Schedule(scheduler.Entry{Name: "declared", Spec: never, Type: "report", Payload: ""})
		return nil
	}
	o := start(t, setup, "api")
	o.must(o.Schedules.Put(t.Context(), scheduler.Entry{Name: "stored", Spec: never, Type: "report", Payload: "", NoOverlap: true}))
	page := o.sees("/schedules", "No worker is up", "declared", "none yet", "stored", "none yet")
	for _, label := range []string{"Run declared now", "Run stored now"} {
		o.press(page, label, "Submitted a job")
		o.press(page, label, "Nothing was done: it has run since you looked", "See its last job")
	}
	o.press(o.sees("/schedules", "pending", "pending"), "Run stored now", "allows no overlap")
	o.sees("/jobs", "Waiting 2")

	cfg := o.Config
	cfg.Services = []string{"worker"}
	apptest.StartOn(t, cfg, setup)
	o.sees("/schedules", "Schedules In the program", "failed no paper", "failed no paper")
}

func TestTheChartCountsTheWholeFleetAndMarksDeploys(t *testing.T) {
	setup := func(a *app.App) error {
		worker.Handle(a.Tasks, "work", func(_ context.Context, fails bool) error {
			if fails {
				return errors.New("no")
			}
			return nil
		})
		return nil
	}
	o := start(t, setup)
	_, err := o.Queue.Enqueue(t.Context(), "work", true, asynq.MaxRetry(0))
	o.must(err)
	for range 3 {
		_, err = o.Jobs.Submit(t.Context(), "work", false)
		o.must(err)
	}
	o.addInstance("old", "v1", "3 hours", "38 minutes", "{}")
	o.DB.MustExec(`UPDATE lastcall_instances SET minutes = $1, completed = '{5, 1000}', will_retry = '{5, 20}', failed = '{5, 1}'
		WHERE id = 'old'`, pq.Int64Array{time.Now().Add(-90 * time.Minute).Unix(), time.Now().Add(-40 * time.Minute).Unix()})
	o.addInstance("new", "v2", "40 minutes", "21 minutes", "{}")
	o.addInstance("straggler", "v1", "39 minutes", "38 minutes", "{}")
	o.addInstance("restarted", "v2", "30 minutes", "20 minutes", "{}")
	o.addInstance("rolled back", "v1", "20 minutes", "10 minutes", "{}")
	page := o.sees("/", "1,003 completed 20 failed, to be retried 2 failed for good v2 deployed 4", "ago v1 deployed 2")
	if n := strings.Count(page.text(), " deployed "); n != 3 { // and this build's
		t.Errorf("%d deploys: %s", n, page.text())
	}
}

func TestDeathsAndCloseCallsNeedAttentionAndAllShutdownsAreListed(t *testing.T) {
	o := start(t, nothing, "api")
	o.sees("/", "Needs attention Nothing does")
	for i := range 60 {
		o.addInstance(fmt.Sprintf("past-%02d", i), "v1", "3 days", fmt.Sprint(24+i/2, " hours"), `{"cause":"signal"}`)
	}
	o.addInstance("killed", "v1", "1 hour", "10 minutes", "")
	o.addInstance("slow", "v1", "1 hour", "5 minutes", `{"drains":[{"service":"worker","seconds":29,"timeout_seconds":30}]}`)
	o.addInstance("leaving", "v1", "1 hour", "-1 hour", "")
	o.DB.MustExec(`UPDATE lastcall_instances SET draining = json_build_object(
		'service', 'worker', 'since', now() - interval '9 hours', 'until', now() + interval '1 hour') WHERE id = 'leaving'`)
	o.sees("/", "1 instance died", "killed", "The worker of leaving still drains", "1 drain came near", "29s of 30s")
	o.sees("/instances", "running serves this page", "leaving draining", "slow stopped", "killed died")

	first := o.sees("/shutdowns", "slow", "killed", "past-00")
	second := o.sees(o.follow(first, "Next page"), "past-59")
	if n := strings.Count(first.text()+second.text(), "past-"); n != 60 {
		t.Errorf("%d of 60 are listed", n)
	}
}

func TestAFilterThatMakesNoSenseIsRefused(t *testing.T) {
	o := start(t, nothing, "api")
	for _, path := range []string{
		"/jobs?status=odd", "/jobs?after=odd", "/failures?kind=odd", "/tasks?queue=q&status=odd",
		"/schedules?prefix=" + url.QueryEscape("\x00"), "/shutdowns?after=" + url.QueryEscape("\xff"),
	} {
		if page := o.sees(path, "That cannot be searched for"); page.status != http.StatusBadRequest {
			t.Error(path, page.status)
		}
	}
}

func TestAGroupsQuestionNamesItsErrorAndTextKeepsItsDirection(t *testing.T) {
	o := start(t, nothing, "api")
	o.addFailed(3, "mail", "status 404 \u202egnp")
	groups := o.sees("/failures", `status 404 \u202egnp`)
	o.press(groups, "Cancel all mail", "Cancel 3 failed jobs", `One has the error "status 404`, "children are cancelled with it")
}
