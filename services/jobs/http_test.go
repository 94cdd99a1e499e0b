package jobs_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/hibiken/asynq"

	"github.com/lastcall/lastcall/infra/config"
	"github.com/lastcall/lastcall/infra/logging"
	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/services/jobs"
	"github.com/lastcall/lastcall/services/worker"
)

func echoing(a *app.App) error {
	worker.Handle(a.Tasks, "echo", func(ctx context.Context, p map[string]any) error { return jobs.SetResult(ctx, p) })
	worker.Handle(a.Tasks, "typed", func(ctx context.Context, _ struct{ N int }) error { return jobs.SetResult(ctx, logging.TagsOf(ctx)) })
	a.Tasks.HandleFunc("fails", func(context.Context, *asynq.Task) error { return asynq.SkipRetry })
	return nil
}

func post(t *testing.T, a *apptest.App, body string, headers ...string) (status int, job jobs.Job) {
	t.Helper()
	r, _ := http.NewRequest(http.MethodPost, a.URL+"/jobs", strings.NewReader(body))
	r.Close = true
	for pair := range slices.Chunk(headers, 2) {
		r.Header.Set(pair[0], pair[1])
	}
	response, err := http.DefaultClient.Do(r)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if err := json.NewDecoder(response.Body).Decode(&job); err != nil || job.ID != "" && response.Header.Get("Location") != "/jobs/"+job.ID {
		t.Error(err, response.Header)
	}
	return response.StatusCode, job
}

func TestBadRequestsNameTheCause(t *testing.T) {
	a := apptest.StartOn(t, servers(t), echoing)
	for body, want := range map[string]string{
		``:                                           "type is required",
		`{"type":"nope"}`:                            "unknown task type",
		`{"type":"lastcall:job"}`:                    "unknown task type",
		`{"type":"echo","queue":"nope"}`:             "unknown queue",
		`{"type":"typed","payload":{"n":"1"}}`:       "cannot be a JSON string",
		`{"type":"typed","payload":{"m":1}}`:         "unknown field",
		`{"type":"echo","payload":{"a":"\u0000"}}`:   "cannot store",
		`{"type":"echo","payload":{"a":"x\ud800y"}}`: "cannot store",
		`{"type":"echo","idempotency_key":"\u0000"}`: "cannot store",
		`{"type":"echo","idempotency_key":"\ud800"}`: "cannot store",
		`{"type":"echo","max_attempts":0}`:           "max_attempts",
		`{"type":"echo","timeout":"soon"}`:           "not a duration",
		`{"type":"echo","timeout":"-1s"}`:            "timeout must",
		`{"type":"echo","run_at":"tomorrow"}`:        "run_at",
		`{"type":"echo","tenant":7}`:                 `field \"tenant\" cannot`,
		`{"type":"echo","priority":1}`:               "unknown field",
	} {
		if status, answer := a.Do("POST /jobs", body); status != 400 || !strings.Contains(answer, want) {
			t.Errorf("%s: %d %s", body, status, answer)
		}
	}
	for request, want := range map[string]int{
		"GET /jobs/1": 404, "GET /jobs/01900000-0000-7000-8000-000000000000": 404, "POST /jobs/x/retry": 404, "DELETE /jobs": 405,
		"GET /jobs?status=done": 400, "GET /jobs?limit=0": 400, "GET /jobs?before=x": 400, "GET /jobs?type=%00": 400, "GET /jobs?state=x": 400,
	} {
		if status, answer := a.Do(request, ""); status != want {
			t.Errorf("%s: %d %s", request, status, answer)
		}
	}
	if n := count(t, a, "lastcall_jobs"); n != 0 {
		t.Error("jobs stored:", n)
	}
}

func TestAPayloadAndATraceArriveWhole(t *testing.T) {
	a := apptest.StartOn(t, servers(t), echoing)
	const trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	_, echo := post(t, a, `{"type":"echo","payload":{"n":123456789012345678901234567890,"s":"\\u0000 \"{,}\" \ud83d\ude00"}}`)
	_, traced := post(t, a, `{"type":"typed"}`, "Traceparent", trace, "X-Request-ID", "r1")
	if result := string(await(t, a, echo.ID, jobs.Completed).Result); result != `{"n":123456789012345678901234567890,"s":"\\u0000 \"{,}\" 😀"}` {
		t.Error(result)
	}
	if result := string(await(t, a, traced.ID, jobs.Completed).Result); !strings.Contains(result, trace) || !strings.Contains(result, `"r1"`) {
		t.Error(result)
	}
}

func TestIdempotency(t *testing.T) {
	a := apptest.StartOn(t, servers(t), echoing)
	ids := make([]string, 10)
	var all sync.WaitGroup
	for i := range ids {
		all.Go(func() {
			status, job := post(t, a, `{"type":"echo","payload":`+[]string{`{"a":1,"b":2}}`, `{ "b": 2, "a": 1 }}`}[i%2], "Idempotency-Key", "k")
			ids[i] = fmt.Sprint(status, job.ID)
		})
	}
	all.Wait()
	status, _ := post(t, a, `{"type":"echo","payload":{"a":2}}`, "Idempotency-Key", "k")
	if len(slices.Compact(ids)) != 1 || status != 409 || count(t, a, "lastcall_jobs") != 1 {
		t.Error(ids, status)
	}
}

func TestListRetryAndCancel(t *testing.T) {
	a := apptest.StartOn(t, servers(t), echoing)
	var want []string
	for range 5 {
		_, job := post(t, a, `{"type":"fails","queue":"low"}`)
		want = append([]string{job.ID}, want...)
	}
	_, done := post(t, a, `{"type":"echo"}`)
	_, later := post(t, a, `{"type":"echo","run_at":"2999-01-01T00:00:00+24:00"}`)
	a.WaitIdle()

	var got []string
	for before := ""; ; {
		var page struct {
			Jobs []jobs.Job
			Next string
		}
		_, answer := a.Do("GET /jobs?status=failed&type=fails&queue=low&limit=2&before="+before, "")
		if err := json.Unmarshal([]byte(answer), &page); err != nil {
			t.Fatal(err)
		}
		for _, job := range page.Jobs {
			got = append(got, job.ID)
		}
		if before = page.Next; before == "" {
			break
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("pages of %v, want %v", got, want)
	}

	for _, c := range [][2]string{{done.ID + "/retry", "409"}, {done.ID + "/cancel", "409"}, {later.ID + "/cancel", `"status":"cancelled"`}, {later.ID + "/retry", `"status":"pending"`}} {
		if answer := fmt.Sprint(a.Do("POST /jobs/"+c[0], "")); !strings.Contains(answer, c[1]) {
			t.Errorf("%s: %s", c[0], answer)
		}
	}
	await(t, a, later.ID, jobs.Completed)
}

func TestProductionNeedsTheToken(t *testing.T) {
	cfg := servers(t)
	cfg.Env = config.Production
	if status, answer := apptest.StartOn(t, cfg, echoing).Do("GET /jobs", ""); status != 401 || !strings.Contains(answer, "API_TOKEN") {
		t.Error(status, answer)
	}
	cfg.APIToken = "right"
	a := apptest.StartOn(t, cfg, echoing)
	for token, want := range map[string]int{"right": 202, "wrong": 401} {
		if status, _ := post(t, a, `{"type":"echo"}`, "Authorization", "Bearer "+token); status != want {
			t.Error(token, status)
		}
	}
}
