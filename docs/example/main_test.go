package main

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/services/jobs"
)

func TestSignup(t *testing.T) {
	t.Parallel()
	a := apptest.Start(t, setup)
	for _, want := range []int{http.StatusCreated, http.StatusConflict} {
		if status, answer := a.Do("POST /signup", `{"email":"ada@example.com"}`); status != want {
			t.Fatal(status, answer)
		}
	}
	a.WaitIdle()

	var welcomed int
	if err := a.DB.Get(&welcomed, "SELECT count(welcomed_at) FROM users"); err != nil || welcomed != 1 {
		t.Error(welcomed, err)
	}
}

func TestAnExportAndItsStreamOutlastADeploy(t *testing.T) {
	t.Setenv("EXPORT_PAUSE", "1h")
	old := apptest.Start(t, setup)
	old.DB.MustExec("INSERT INTO users (email) SELECT n || '@example.com' FROM generate_series(1, 1200) n")
	var job jobs.Job
	if _, answer := old.Do("POST /exports", ""); json.Unmarshal([]byte(answer), &job) != nil {
		t.Fatal(answer)
	}
	apptest.Eventually(t, "the first page is done", func() bool {
		job, _ = old.Jobs.Get(t.Context(), job.ID)
		return len(job.Checkpoint) > 0
	})
	stream, err := http.Get(old.URL + "/exports/" + job.ID + "/progress")
	if err != nil {
		t.Fatal(err)
	}
	defer stream.Body.Close()
	old.Drain()
	if events, err := io.ReadAll(stream.Body); err != nil || !strings.HasSuffix(string(events), "\"lines\":500}\n\nretry: 500\n\n") {
		t.Errorf("%q, %v", events, err)
	}

	t.Setenv("EXPORT_PAUSE", "0s")
	next := apptest.StartOn(t, old.Config, setup)
	if _, events := next.Do("GET /exports/"+job.ID+"/progress", ""); !strings.Contains(events, `event: completed`+"\n"+`data: {"last_user":1200,"lines":1200}`) {
		t.Error(events)
	}
}

func TestTheCensusRestarts(t *testing.T) {
	t.Setenv("CENSUS_EVERY", "10ms")
	a := apptest.Start(t, setup)
	a.DB.MustExec("ALTER TABLE users RENAME TO away")
	apptest.Eventually(t, "it fails", func() bool { return strings.Contains(a.Log(), "restarting it") })
	a.DB.MustExec("INSERT INTO away (email) VALUES ('ada@example.com'); ALTER TABLE away RENAME TO users")
	apptest.Eventually(t, "it counts again", func() bool { return strings.Contains(a.Log(), "census users=1") })
}
