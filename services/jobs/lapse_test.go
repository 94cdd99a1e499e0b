package jobs_test

import (
	"context"
	"testing"
	"time"

	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/services/jobs"
)

func TestADeadWorkersJobRunsThoughNoWorkerLivesForLong(t *testing.T) {
	setup := handling(func(context.Context, *app.App, string) error { return nil })
	cfg := servers(t)
	cfg.Services = []string{"api"}
	api := apptest.StartOn(t, cfg, setup)
	id := submit(t, api, "")
	api.DB.MustExec(`UPDATE lastcall_jobs SET status = 'running', worker = 'killed', attempts = 1, delivery = 1,
		started_at = now() - interval '1 minute'`)

	cfg.Services = []string{"worker"}
	for giveUp := time.Now().Add(2 * time.Minute); count(t, api, "lastcall_jobs WHERE finished_at IS NULL") > 0; {
		if time.Now().After(giveUp) {
			t.Fatal("no worker took the job")
		}
		worker := apptest.StartOn(t, cfg, setup)
		time.Sleep(time.Second) // its whole life
		worker.Drain()
	}
	if job := await(t, api, id, jobs.Completed); job.Attempts != 1 {
		t.Errorf("it took %d attempts", job.Attempts)
	}
}
