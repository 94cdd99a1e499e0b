package jobs_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/services/jobs"
	"github.com/lastcall/lastcall/services/worker"
)

func attemptsOf(t *testing.T, a *apptest.App, id string) []jobs.Attempt {
	t.Helper()
	attempts, err := a.Jobs.Attempts(t.Context(), id)
	if err != nil {
		t.Fatal(err)
	}
	return attempts
}

// outcomes returns the number and outcome of each attempt.
func outcomes(t *testing.T, a *apptest.App, id string) string {
	t.Helper()
	var all []string
	for _, attempt := range attemptsOf(t, a, id) {
		all = append(all, fmt.Sprint(attempt.Number, " ", attempt.Outcome))
	}
	return strings.Join(all, ", ")
}

func TestEachRunIsKeptThroughRetriesAndDeploys(t *testing.T) {
	var runs atomic.Int32
	waiting := make(chan struct{})
	setup := handling(func(ctx context.Context, _ *app.App, _ string) error {
		switch runs.Add(1) {
		case 1:
			time.Sleep(20 * time.Millisecond)
			return errors.New("a \"quoted\", {braced} \\ error\x00")
		case 2:
			panic("boom")
		case 3:
			return jobs.Yield(ctx, 1)
		case 4:
			waiting <- struct{}{}
			<-worker.Draining(ctx)
			return jobs.Yield(ctx, 2)
		case 5:
			waiting <- struct{}{}
			<-ctx.Done()
		}
		return nil
	})
	a := apptest.StartOn(t, servers(t), setup)
	id := submit(t, a, "", jobs.MaxAttempts(1), inAnHour())
	if got := outcomes(t, a, id); got != "" {
		t.Error("before any run:", got)
	}
	crashOnce(a, id, 0)
	for range 2 {
		await(t, a, id, jobs.Failed)
		mustRetry(t, a, id)
	}
	<-waiting
	a.Drain()
	a = apptest.StartOn(t, a.Config, setup)
	<-waiting
	const earlier = "1 crashed, 1 failed, 1 panicked, 1 yielded, 1 handed_back, "
	if got := outcomes(t, a, id); got != earlier+"1 running" {
		t.Error(got)
	}
	if _, err := a.Jobs.Cancel(t.Context(), id); err != nil {
		t.Fatal(err)
	}
	mustRetry(t, a, id)
	await(t, a, id, jobs.Completed)
	a.DB.MustExec("DELETE FROM lastcall_instances; DELETE FROM lastcall_workers WHERE died")
	if got := outcomes(t, a, id); got != earlier+"1 cancelled, 1 completed" {
		t.Fatal(got)
	}

	attempts := attemptsOf(t, a, id)
	crashed, failed, panicked := attempts[0], attempts[1], attempts[2]
	if crashed.Instance != "gone:7" || crashed.Error == "" {
		t.Errorf("%+v", crashed)
	}
	if failed.Error != "a \"quoted\", {braced} \\ error\uFFFD" || failed.Duration() < 20*time.Millisecond {
		t.Errorf("%+v", failed)
	}
	if panicked.Error != "panic: boom" || !strings.Contains(panicked.Stack, "attempts_test.go") {
		t.Errorf("%+v", panicked)
	}
	host, _ := os.Hostname()
	for _, attempt := range attempts[1:] {
		if attempt.Instance != fmt.Sprintf("%s:%d", host, os.Getpid()) || attempt.Duration() <= 0 {
			t.Errorf("%+v", attempt)
		}
	}
	a.DB.MustExec("DELETE FROM lastcall_jobs")
	if n := count(t, a, "lastcall_attempts"); n != 0 {
		t.Error("attempts that outlasted their job:", n)
	}
}

func TestATimeoutShowsWhereTheHandlerHangs(t *testing.T) {
	release := make(chan struct{})
	defer close(release)
	a := apptest.StartOn(t, servers(t), handling(func(ctx context.Context, _ *app.App, payload string) error {
		if payload == "hangs" {
			ignoreTheContext(release)
		}
		return misbehave(ctx, payload)
	}))
	for _, payload := range []string{"times out", "hangs"} {
		id := submit(t, a, payload, jobs.Timeout(time.Millisecond), jobs.MaxAttempts(1))
		await(t, a, id, jobs.Failed)
		attempt := attemptsOf(t, a, id)[0]
		if attempt.Outcome != jobs.AttemptTimedOut || strings.Contains(attempt.Stack, "ignoreTheContext") != (payload == "hangs") {
			t.Errorf("%s: %+v", payload, attempt)
		}
	}
}

func TestALongErrorIsKeptWholeOrMarked(t *testing.T) {
	a := apptest.StartOn(t, servers(t), unhooked)
	long, tooLong := strings.Repeat("é", 32<<10), strings.Repeat("é", 50_000)
	job := await(t, a, submit(t, a, long), jobs.Failed)
	if attemptsOf(t, a, job.ID)[0].Error != long || len(job.LastError) > 4<<10 {
		t.Error("the attempt's error was cut, or the job's was not")
	}
	job = await(t, a, submit(t, a, tooLong), jobs.Failed)
	if text := attemptsOf(t, a, job.ID)[0].Error; len(text) > 64<<10 || !strings.HasSuffix(text, "é… [cut from 100000 bytes]") {
		t.Error(len(text), text[len(text)-40:])
	}
}

func TestAttemptsOverHTTP(t *testing.T) {
	a := apptest.StartOn(t, servers(t), unhooked)
	completed := await(t, a, submit(t, a, "succeeds"), jobs.Completed)
	if n := count(t, a, "lastcall_attempts"); n != 0 {
		t.Error("a job that succeeded at once wrote attempts:", n)
	}
	for id, want := range map[string]string{
		completed.ID:                 `"outcome":"completed"`,
		submit(t, a, "", inAnHour()): `{"attempts":[]}`,
	} {
		if status, answer := a.Do("GET /jobs/"+id+"/attempts", ""); status != http.StatusOK || !strings.Contains(answer, want) {
			t.Error(status, answer)
		}
	}
	for _, id := range []string{"x", "00000000-0000-0000-0000-000000000000"} {
		if status, answer := a.Do("GET /jobs/"+id+"/attempts", ""); status != http.StatusNotFound {
			t.Error(status, answer)
		}
	}
}
