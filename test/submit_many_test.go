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

	cut := proxy.CutReply("lastcall_submit", "SELECT 1")
	_, err := a.Jobs.SubmitMany(t.Context(), []jobs.Draft{count.Draft(1), count.Draft(2)})
	rig.Must(t, err)
	<-cut
	equal(t, "jobs after a lost reply to a lone statement", s.count("lastcall_jobs"), 2)

	inTx := []jobs.Draft{count.Draft(3), count.Draft(4, jobs.Unique("k"))}
	cut = proxy.CutReply("lastcall_submit", "")
	if _, err := a.Jobs.SubmitMany(t.Context(), inTx); err == nil {
		t.Error("a call that was cut before its commit succeeded")
	}
	<-cut
	equal(t, "jobs after a lost reply in a transaction", s.count("lastcall_jobs"), 2)

	cut = proxy.CutReply("COMMIT", "COMMIT")
	_, err = a.Jobs.SubmitMany(t.Context(), inTx)
	rig.Must(t, err)
	<-cut
	equal(t, "jobs after a lost reply to the commit", s.count("lastcall_jobs"), 4)
}
