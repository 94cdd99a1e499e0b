package jobs_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/services/jobs"
)

func TestAThousandWaitersHearOfJobsThatEndInAnotherProcess(t *testing.T) {
	cfg := servers(t)
	program := handling(func(_ context.Context, _ *app.App, payload string) error {
		if payload == "fails" {
			return errors.New("no")
		}
		return nil
	})
	a := apptest.StartOn(t, only(cfg, "api"), program)
	ids := map[jobs.Status]string{
		jobs.Completed: submit(t, a, ""),
		jobs.Failed:    submit(t, a, "fails", jobs.MaxAttempts(1)),
		jobs.Cancelled: submit(t, a, "", jobs.RunAt(time.Now().Add(time.Hour))),
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var waiters sync.WaitGroup
	for want, id := range ids {
		for range 334 {
			waiters.Go(func() {
				if job, err := a.Jobs.Wait(ctx, strings.ToUpper(id)); job.Status != want || err != nil {
					t.Error(want, job.Status, err)
				}
			})
		}
	}
	apptest.Eventually(t, "the time of a wait is up", func() bool {
		status, answer := a.Do("GET /jobs/"+ids[jobs.Completed]+"?wait=100ms", "")
		return status == http.StatusOK && strings.Contains(answer, `"status":"pending"`)
	})
	if n := count(t, a, "pg_stat_activity WHERE datname = current_database()"); n > 20 {
		t.Error(n, "connections")
	}
	apptest.StartOn(t, only(cfg, "worker"), program)
	apptest.Eventually(t, "it is cancelled", func() bool {
		_, err := a.Jobs.Cancel(ctx, ids[jobs.Cancelled])
		return err == nil
	})
	waiters.Wait()

	for path, want := range map[string]int{
		ids[jobs.Failed] + "?wait=10m": 200, ids[jobs.Failed] + "?wait=0s": 200, ids[jobs.Failed] + "?wait=30": 400,
		ids[jobs.Failed] + "?wait=-1s": 400, ids[jobs.Failed] + "?wait=1h": 400,
		"nothing?wait=10m": 404, "00000000-0000-0000-0000-000000000000?wait=10m": 404,
	} {
		if status, answer := a.Do("GET /jobs/"+path, ""); status != want {
			t.Error(path, status, answer)
		}
	}
}

func TestADrainAnswersWaiters(t *testing.T) {
	cfg := servers(t)
	arrived := make(chan struct{}, 3)
	var later string
	known := make(chan struct{})
	a := apptest.StartOn(t, cfg, func(a *app.App) error {
		a.Use(func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				arrived <- struct{}{}
				next.ServeHTTP(w, r)
			})
		})
		a.Router.HandleFunc("/own", func(w http.ResponseWriter, r *http.Request) {
			<-known
			_, err := a.Jobs.Wait(r.Context(), later)
			jobs.Fail(w, r, err)
		})
		return handling(func(ctx context.Context, a *app.App, id string) error {
			arrived <- struct{}{}
			if job, err := a.Jobs.Wait(ctx, id); !errors.Is(err, jobs.ErrDraining) {
				t.Error(job, err)
			}
			return nil
		})(a)
	})
	later = submit(t, a, "", jobs.RunAt(time.Now().Add(time.Hour)))
	close(known)
	submit(t, a, later)
	var requests sync.WaitGroup
	for path, want := range map[string]int{"/jobs/" + later + "?wait=10m": 200, "/own": 503} {
		requests.Go(func() {
			if status, answer := a.Do("GET "+path, ""); status != want {
				t.Error(path, status, answer)
			}
		})
	}
	for range 3 {
		<-arrived
	}
	if report := a.Drain(); report.Err != nil {
		t.Error(report.Err)
	}
	requests.Wait()
	if count(t, a, "lastcall_jobs WHERE status = 'pending' AND attempts = 0") != 2 {
		t.Error("the job that waited was not handed back")
	}
}
