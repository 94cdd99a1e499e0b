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

func TestAnExportAndItsStreamOutlastADeploy(t *testing.T) {
	t.Setenv("EXPORT_PAUSE", "1h")
	old := apptest.Start(t, setup)
	old.DB.MustExec("INSERT INTO events (tenant, body) SELECT 'acme', '{}' FROM generate_series(1, 1200)")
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
	if _, events := next.Do("GET /exports/"+job.ID+"/progress", ""); !strings.Contains(events, `event: completed`+"\n"+`data: {"last_event":1200,"lines":1200}`) {
		t.Error(events)
	}
}
