package main

import (
	"net/http"
	"strings"
	"testing"

	"github.com/lastcall/lastcall/infra/config"
	"github.com/lastcall/lastcall/services/apptest"
)

func TestAPingReachesTheWorker(t *testing.T) {
	t.Parallel()
	a := apptest.Start(t, setup)
	if status, answer := a.Do("POST /worker/ping", `{"message":"hi"}`); status != http.StatusAccepted || !strings.Contains(answer, `"message":"hi"`) {
		t.Fatal(status, answer)
	}
	a.WaitIdle()
	if !strings.Contains(a.Log(), "task completed") {
		t.Error("the task did not run")
	}
}

func TestThePingRouteIsSafeToLeaveOpen(t *testing.T) {
	t.Parallel()
	cfg := apptest.Servers(t)
	cfg.Env = config.Production
	a := apptest.StartOn(t, cfg, setup)
	for _, body := range []string{`{"duration":"1h"}`, `{"message":"` + strings.Repeat("x", 1025) + `"}`} {
		if status, answer := a.Do("POST /worker/ping", body); status != http.StatusBadRequest {
			t.Error(status, answer)
		}
	}
	for range 1000 {
		if status, _ := a.Do("POST /worker/ping", ""); status == http.StatusTooManyRequests {
			return
		}
	}
	t.Error("a stranger was never refused")
}
