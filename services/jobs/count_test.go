package jobs_test

import (
	"fmt"
	"io"
	"net/http"
	"runtime"
	"strings"
	"testing"

	"github.com/hibiken/asynq"

	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/services/jobs"
)

func page(t *testing.T, url string) string {
	t.Helper()
	r, _ := http.NewRequest(http.MethodGet, url, nil)
	r.Close = true
	response, err := http.DefaultClient.Do(r)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return string(text)
}

func metrics(t *testing.T, a *apptest.App) string { return page(t, a.AdminURL+"/metrics") }

func TestJobsAreCountedWhereOperatorsLook(t *testing.T) {
	a := apptest.StartOn(t, only(servers(t), "api"), succeeding)
	for change, n := range map[string]int{
		"status = 'failed', finished_at = now()":          500,
		"status = 'completed', finished_at = now()":       9,
		"status = 'running'":                              2,
		"attempts = 1, run_at = now() + interval '1 day'": 5,
		"run_at = now() + interval '1 day'":               30,
		"created_at = run_at":                             7,
	} {
		addDue(a, n, change, "mail")
		a.DB.MustExec("UPDATE lastcall_jobs SET "+change+" WHERE type = $1", change)
	}
	for url, wants := range map[string][]string{
		a.URL + "/worker/status": {`"jobs":{"waiting":7,"running":2,"scheduled":30,"retrying":5,"failed":500,"oldest_seconds":36`, `"unserved":true`},
		a.AdminURL + "/metrics":  {`queue_jobs{queue="mail",state="failed"} 500`, `queue_oldest_seconds{queue="mail"} 36`, `queue_unserved{queue="mail"} 1`},
		a.AdminURL:               {"Failed<dd>500", "no live worker serves it"},
	} {
		text := page(t, url)
		for _, want := range wants {
			if !strings.Contains(text, want) {
				t.Errorf("%s lacks %s", url, want)
			}
		}
	}
	running, err := a.Jobs.List(t.Context(), jobs.Filter{Status: jobs.Running})
	if err != nil || len(running) != 2 {
		t.Error(running, err)
	}
	apptest.Eventually(t, "it warns", func() bool { return strings.Contains(a.Log(), "serves this queue; add it to WORKER_QUEUES queue=mail") })
}

// A failure records why a test would have failed.
type failure struct {
	testing.TB
	text chan string
}

func (f failure) Fatalf(format string, args ...any) {
	f.text <- fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func TestWaitIdleNamesQueuesThatNobodyServes(t *testing.T) {
	test := failure{t, make(chan string, 1)}
	a := apptest.StartOn(test, servers(t), succeeding)
	submit(t, a, "", jobs.Queue("for jobs"))
	if _, err := a.Queue.Enqueue(t.Context(), "t", "", asynq.Queue("for tasks")); err != nil {
		t.Fatal(err)
	}
	go a.WaitIdle()
	if text := <-test.text; !strings.Contains(text, `["for jobs" "for tasks"]`) {
		t.Error(text)
	}
}
