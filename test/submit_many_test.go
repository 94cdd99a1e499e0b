package test

import (
	"context"
	"testing"

	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/services/jobs"
	"github.com/lastcall/lastcall/test/rig"
)

func TestManyJobsWhoseRepliesAreLostAreStoredOnce(t *testing.T) {
	s := newSite(t)
	proxy := rig.NewProxy(t, s.usePostgres().Port, 0)
	cfg := apptest.Servers(t)
	cfg.DatabaseURL = rig.DatabaseURL(proxy.Port)
	cfg.Services = []string{"api"}
	var count *jobs.Type[int]
	a := apptest.StartOn(t, cfg, func(a *app.App) error {
		count = jobs.Define(a.Jobs, "count", func(context.Context, int) error { return nil })
		return nil
	})
	drafts := []jobs.Draft{count.Draft(1), count.Draft(2)}

	cut := proxy.CutReply("lastcall_submit", "")
	if _, err := a.Jobs.SubmitMany(t.Context(), drafts); err == nil {
		t.Error("a call that was cut before its commit succeeded")
	}
	<-cut
	equal(t, "jobs after a lost reply to the insert", s.count("lastcall_jobs"), 0)

	cut = proxy.CutReply("COMMIT", "COMMIT")
	_, err := a.Jobs.SubmitMany(t.Context(), drafts)
	rig.Must(t, err)
	<-cut
	equal(t, "jobs after a lost reply to the commit", s.count("lastcall_jobs"), 2)
}
