package jobs_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/services/internal/jobstore"
	"github.com/lastcall/lastcall/services/jobs"
)

// answer decodes the answer to a request that must succeed.
func answer[T any](t *testing.T, a *apptest.App, request, body string) (value T) {
	t.Helper()
	status, text := a.Do(request, body)
	if err := json.Unmarshal([]byte(text), &value); err != nil || status > http.StatusCreated {
		t.Fatal(request, status, text, err)
	}
	return value
}

// actOnAll selects, confirms, and waits for the report.
func actOnAll(t *testing.T, a *apptest.App, body string) string {
	t.Helper()
	action := answer[jobstore.Action](t, a, "POST /jobs/actions", body)
	answer[jobstore.Action](t, a, "POST /jobs/actions/"+action.ID+"/confirm", "")
	apptest.Eventually(t, "the action has finished", func() bool {
		action = answer[jobstore.Action](t, a, "GET /jobs/actions/"+action.ID, "")
		return action.Phase == jobstore.Finished
	})
	return action.Report()
}

func TestARetryOfManyRunsThemAgainWithTheirHooksAndOrders(t *testing.T) {
	a := startWithLedger(t, hooked(nil))
	plain, first := submit(t, a, "broken"), submit(t, a, "broken", jobs.InOrder("k"))
	behind := submit(t, a, "succeeds", jobs.InOrder("k"))
	awaitHook(t, a, plain, jobs.Completed)
	awaitHook(t, a, first, jobs.Completed)
	if page := answer[jobstore.Page](t, a, "GET /jobs/search?blocks=order", ""); len(page.Jobs) != 1 || page.Jobs[0].ID != first {
		t.Errorf("%+v", page)
	}
	a.DB.MustExec(`UPDATE lastcall_jobs SET payload = '"succeeds"' WHERE id = $1`, first)

	kind := answer[jobstore.Failures](t, a, "GET /jobs/failures?type=t", "").Groups[0].Kind
	report := actOnAll(t, a, fmt.Sprintf(`{"action":"retry","filter":{"status":"failed","kind":%q}}`, kind))
	if report != "Retried 2 of 2." {
		t.Error(report)
	}
	await(t, a, behind, jobs.Completed)
	apptest.Eventually(t, "the second failure has had its hook", func() bool { return count(t, a, "hooked") == 3 })
	totals := answer[map[string]jobstore.Total](t, a, "GET /jobs/counts?type=t", "")
	if totals["failed"].Jobs != 1 || totals["completed"].Jobs != 2 {
		t.Error(totals)
	}
}

func TestAFamilyIsShownAndCancelledWithItsParent(t *testing.T) {
	f := startFamily(t, servers(t), roles{"parent": func(ctx context.Context, f *family, _ string) error {
		if _, err := stepOf(ctx, "count", 3); err != nil {
			return err
		}
		return f.gather(ctx, []string{"a", "b&", "c"}, inAnHour())
	}})
	parent := f.submit("parent")
	f.awaitCount("lastcall_jobs WHERE run_at = lastcall_never()", 1)

	_, detail := f.Do("GET /jobs/"+parent+"/detail", "")
	for _, part := range []string{
		`"payload":"parent"`, `"state":"waiting"`, `"waiting_for":"3 of its 3 children`, `"outcome":"parked"`,
		`"steps":[{"name":"count","run":1,"result":3}]`, `"gathers":[{"name":"all","total":3,"ended":0,"failed":0}]`,
	} {
		if !strings.Contains(detail, part) {
			t.Errorf("want %s in %s", part, detail)
		}
	}
	children := answer[jobstore.Page](t, f.App, "GET /jobs/"+parent+"/children?gather=all&offset=1&limit=1", "").Jobs
	if len(children) != 1 || children[0].PayloadPreview != `"b&"` || children[0].State != jobstore.StateScheduled {
		t.Errorf("%+v", children)
	}

	if report := actOnAll(t, f.App, `{"action":"cancel","filter":{"status":"waiting"}}`); report != "Cancelled 1 of 1." {
		t.Error(report)
	}
	f.awaitCount("lastcall_jobs WHERE status = 'cancelled'", 4)
}

func TestOperatorsMistakesAreNamed(t *testing.T) {
	a := apptest.StartOn(t, only(servers(t), "api"), succeeding)
	id := submit(t, a, "waits")
	for _, c := range []struct{ request, body, want string }{
		{"GET /jobs/search?staus=failed", "", `400 {"error":"unknown parameter \"staus\"`},
		{"GET /jobs/search?status=dead", "", "status must be waiting"},
		{"GET /jobs/search?limit=x", "", "limit must be from 1 to 200"},
		{"GET /jobs/search?after=1", "", "after must be"},
		{"GET /jobs/counts?tenant=%00", "", "tenant holds text"},
		{"GET /jobs/nope/detail", "", "404"},
		{"GET /jobs/" + id + "/children?gather=none", "", "no gather of that name"},
		{"POST /jobs/" + id + "/cancel", `{"seen":"failed"}`, `409 {"error":"it is no longer failed: it is waiting"}`},
		{"POST /jobs/" + id + "/cancel", `{"seen":"dead"}`, "seen must be"},
		{"POST /jobs/actions", `{"action":"cancel"}`, "to cancel many, status must be"},
		{"POST /jobs/actions", `{"action":"delete","filter":{"status":"failed"}}`, "retry or cancel"},
		{"POST /jobs/actions", `{"action":"cancel","filter":{"status":"waiting","typ":"x"}}`, "unknown field"},
		{"POST /jobs/actions", `{"action":"cancel","filter":{"status":"waiting","tenant":""}}`, "tenant must not be empty"},
		{"POST /jobs/actions?type=x", `{"action":"cancel","filter":{"status":"waiting"}}`, "takes no query"},
		{"POST /jobs/actions/" + id + "/confirm", "", `404 {"error":"no such action"}`},
	} {
		status, text := a.Do(c.request, c.body)
		if got := fmt.Sprint(status, " ", text); !strings.Contains(got, c.want) || status/100 != 4 {
			t.Errorf("%s %s: %s", c.request, c.body, got)
		}
	}
	await(t, a, id, jobs.Pending)
}

func TestOperatorsRoutesNeedTheToken(t *testing.T) {
	cfg := only(servers(t), "api")
	cfg.APIToken = "a token that is long enough"
	a := apptest.StartOn(t, cfg, succeeding)
	a.Config.APIToken = "another"
	for _, request := range []string{
		"GET /jobs/search", "GET /jobs/counts", "GET /jobs/failures", "GET /jobs/1/detail", "GET /jobs/1/children",
		"POST /jobs/actions", "GET /jobs/actions/1", "POST /jobs/actions/1/confirm", "POST /jobs/actions/1/stop",
	} {
		if status, _ := a.Do(request, ""); status != http.StatusUnauthorized {
			t.Error(request, status)
		}
	}
}
