package jobs_test

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/lastcall/lastcall/infra/config"
	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/services/jobs"
	"github.com/lastcall/lastcall/services/scheduler"
)

func doNothing(context.Context, string) error { return nil }

// defining is a program whose one type is "t", with these defaults.
func defining(fn func(context.Context, string) error, defaults ...jobs.Option) app.Setup {
	return func(a *app.App) error {
		jobs.Define(a.Jobs, "t", fn, defaults...)
		return nil
	}
}

func postJob(t *testing.T, a *apptest.App, body string) (job jobs.Job) {
	t.Helper()
	status, answer := a.Do("POST /jobs", body)
	if status != http.StatusAccepted || json.Unmarshal([]byte(answer), &job) != nil {
		t.Fatal(status, answer)
	}
	return job
}

func TestDefaultsApplyWhereverATypeIsSubmitted(t *testing.T) {
	var typed *jobs.Type[string]
	a := apptest.StartOn(t, servers(t), func(a *app.App) error {
		a.Schedule(scheduler.Entry{Spec: "@every 1s", Type: "t", Payload: "scheduled"})
		a.Schedule(scheduler.Entry{Spec: "@every 1s", Type: "once"})
		typed = jobs.Define(a.Jobs, "t", doNothing,
			jobs.Queue("webhooks"), jobs.MaxAttempts(8), jobs.Timeout(time.Minute), jobs.Limit("k", 3))
		jobs.Define(a.Jobs, "once", doNothing)
		return nil
	})
	must := func(job jobs.Job, err error) jobs.Job {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return job
	}
	overridden := must(typed.Submit(t.Context(), "", jobs.Queue("low"), jobs.MaxAttempts(2), jobs.Limit("k", 1)))
	if overridden.Queue != "low" || overridden.MaxAttempts != 2 || len(overridden.Keys) != 1 {
		t.Errorf("%+v", overridden)
	}
	overridden = postJob(t, a, `{"type":"t","queue":"default","max_attempts":2}`)
	if overridden.Queue != "default" || overridden.MaxAttempts != 2 {
		t.Errorf("%+v", overridden)
	}

	ways := map[string]jobs.Job{
		"Submit":               must(typed.Submit(t.Context(), "")),
		"by name":              must(a.Jobs.Submit(t.Context(), typed.Name(), "")),
		"POST":                 postJob(t, a, `{"type":"t"}`),
		"POST, with its queue": postJob(t, a, `{"type":"t","queue":"webhooks"}`),
	}
	tx := a.DB.MustBegin()
	ways["SubmitTx"] = must(typed.SubmitTx(t.Context(), tx, ""))
	if err := tx.Commit(); err != nil {
		t.Fatal(err)
	}
	ways["a schedule"] = firstJob(t, a.DB, `payload::text = '"scheduled"'`)
	for way, job := range ways {
		job = await(t, a, job.ID, jobs.Completed) // WORKER_QUEUES is not set, so the worker serves its queue
		if job.Queue != "webhooks" || job.MaxAttempts != 8 || !slices.Equal(job.Keys, jobs.Keys{"limit:k"}) {
			t.Errorf("%s: %+v", way, job)
		}
	}
	if n := count(t, a, "lastcall_jobs WHERE type = 't' AND timeout_ms <> 60000"); n > 0 {
		t.Error(n, "jobs have another timeout")
	}
	if tick := await(t, a, firstJob(t, a.DB, "type = 'once'").ID, jobs.Completed); tick.MaxAttempts != 1 {
		t.Errorf("%+v", tick)
	}
}

func firstJob(t *testing.T, db *sqlx.DB, where string) (job jobs.Job) {
	t.Helper()
	apptest.Eventually(t, "there is a job with "+where, func() bool {
		return db.Get(&job.ID, "SELECT id FROM lastcall_jobs WHERE "+where+" LIMIT 1") == nil
	})
	return job
}

func TestAWorkerWithChosenQueuesServesNoOther(t *testing.T) {
	cfg := servers(t)
	cfg.WorkerQueues = config.Queues{"low": 1}
	a := apptest.StartOn(t, cfg, defining(doNothing, jobs.Queue("video")))
	postJob(t, a, `{"type":"t","queue":"video"}`)
	apptest.Eventually(t, "the worker says what it serves", func() bool { return strings.Contains(a.Log(), "queues=low:1\n") })
}

func TestATypedPayloadOfBytesArrivesWhole(t *testing.T) {
	got := make(chan []byte, 1)
	var typed *jobs.Type[[]byte]
	apptest.StartOn(t, servers(t), func(a *app.App) error {
		typed = jobs.Define(a.Jobs, "t", func(_ context.Context, payload []byte) error {
			got <- payload
			return nil
		})
		return nil
	})
	if _, err := typed.Submit(t.Context(), []byte("\xff no JSON")); err != nil {
		t.Fatal(err)
	}
	if payload := <-got; string(payload) != "\xff no JSON" {
		t.Errorf("%q", payload)
	}
}

func TestMistakesInDefaultsStopTheStart(t *testing.T) {
	cfg := servers(t)
	for want, mistake := range map[string]jobs.Option{
		"RunAt":          jobs.RunAt(time.Now()),
		"IdempotencyKey": jobs.IdempotencyKey("k"),
		"max_attempts":   jobs.MaxAttempts(0),
		"timeout":        jobs.Timeout(-1),
		"blank":          jobs.Queue(" "),
		"its limit":      jobs.Limit("k", 0),
	} {
		_, err := app.New(cfg, slog.New(slog.DiscardHandler), defining(doNothing, mistake))
		if err == nil || !strings.Contains(err.Error(), `job type "t"`) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", want, err)
		}
	}
}

func TestARepeatMatchesItsKeyAfterTheDefaultsChange(t *testing.T) {
	const request = `{"type":"t","payload":"p","idempotency_key":"k"}`
	old := apptest.StartOn(t, only(servers(t), "api"), succeeding)
	first := postJob(t, old, request)
	next := apptest.StartOn(t, old.Config, defining(doNothing, jobs.Queue("low"), jobs.MaxAttempts(3), jobs.Limit("k", 1)))
	if repeat := postJob(t, next, request); repeat.ID != first.ID {
		t.Errorf("%+v", repeat)
	}
	if status, answer := next.Do("POST /jobs", `{"type":"t","payload":"q","idempotency_key":"k"}`); status != http.StatusConflict {
		t.Error(status, answer)
	}
}

func TestARepeatMatchesItsKeyAfterItsOptionsBecomeDefaults(t *testing.T) {
	old := apptest.StartOn(t, only(servers(t), "api"), succeeding)
	first := submit(t, old, "p", jobs.Queue("low"), jobs.IdempotencyKey("k"))
	next := apptest.StartOn(t, old.Config, defining(doNothing, jobs.Queue("low")))
	if repeat := submit(t, next, "p", jobs.IdempotencyKey("k")); repeat != first {
		t.Error(first, repeat)
	}
}
