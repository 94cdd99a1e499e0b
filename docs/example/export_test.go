package main

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/services/jobs"
)

func TestAnExportAndItsStreamOutlastADeploy(t *testing.T) {
	t.Setenv("EXPORT_SETTLE", "1h")
	old := apptest.Start(t, setup)
	old.DB.MustExec("INSERT INTO events (tenant, body) SELECT 'acme', '{}' FROM generate_series(1, 1200)")
	var job jobs.Job
	if _, answer := old.Do("POST /exports", ""); json.Unmarshal([]byte(answer), &job) != nil {
		t.Fatal(answer)
	}
	old.WaitIdle() // it has its plan, and sleeps
	stream, err := http.Get(old.URL + "/exports/" + job.ID + "/progress")
	if err != nil {
		t.Fatal(err)
	}
	defer stream.Body.Close()
	old.Drain()
	if events, err := io.ReadAll(stream.Body); err != nil || !strings.HasSuffix(string(events), "0/0\n\nretry: 500\n\n") {
		t.Errorf("%q, %v", events, err)
	}

	old.DB.MustExec("INSERT INTO events (tenant, body) VALUES ('too late', '{}')")
	next := apptest.StartOn(t, old.Config, setup)
	next.Advance(time.Hour)
	if _, events := next.Do("GET /exports/"+job.ID+"/progress", ""); !strings.Contains(events, `event: completed`+"\n"+`data: {"lines":1200}`) {
		t.Error(events)
	}
}
