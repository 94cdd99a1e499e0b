package jobs_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/lastcall/lastcall/infra/config"
	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/services/jobs"
)

// fillQueue gives the queue "critical" so many tasks, plain jobs and keyed jobs each, which all hold.
func fillQueue(t *testing.T, a *apptest.App, each int) {
	t.Helper()
	queue := jobs.Queue("critical")
	drafts := []jobs.Draft{draft("hold plain", queue), draft("hold keyed", queue, jobs.Tenant("a"))}
	if _, err := a.Jobs.SubmitMany(t.Context(), slices.Repeat(drafts, each)); err != nil {
		t.Fatal(err)
	}
	for range each {
		task := asynq.NewTask("t", []byte(`"hold task"`))
		if _, err := a.Queue.EnqueueContext(t.Context(), task, asynq.Queue("critical")); err != nil {
			t.Fatal(err)
		}
	}
}

func TestAQueuesLimitCountsTasksAndJobsTogether(t *testing.T) {
	cfg, c := servers(t), newCounter()
	cfg.WorkerConcurrency = 4
	cfg.WorkerQueueLimits = config.QueueLimits{"critical": 3}
	a := apptest.StartOn(t, cfg, c.setup())
	fillQueue(t, a, 20)
	c.await(t, 3)
	for range 5 {
		await(t, a, submit(t, a, "other", jobs.Queue("low")), jobs.Completed)
	}
	apptest.Eventually(t, "no more is in hand than runs", func() bool {
		active := a.Redis.LLen(t.Context(), "asynq:{critical}:active").Val()
		return int(active)+count(t, a, "lastcall_jobs WHERE status = 'running'") == 3
	})
	if started := c.started(); len(started) != 3+5 {
		t.Error("started:", started)
	}
	close(c.letGo)
	c.await(t, 60+5)
	if !strings.Contains(a.Log(), "queue_limits=critical:3") {
		t.Error("the limit was not logged:", a.Log())
	}
}

func TestTasksAndJobsTakeTurnsUnderALimitOfOne(t *testing.T) {
	const each = 60
	cfg, c := servers(t), newCounter()
	cfg.WorkerQueueLimits = config.QueueLimits{"critical": 1}
	a := apptest.StartOn(t, cfg, c.setup())
	submit(t, a, "hold", jobs.Queue("critical"))
	c.await(t, 1)
	fillQueue(t, a, each)
	await(t, a, submit(t, a, "plain, to see that the worker has heard"), jobs.Completed)
	await(t, a, submit(t, a, "keyed, for the same", jobs.Tenant("b")), jobs.Completed)
	c.mu.Lock()
	c.most = 0
	c.mu.Unlock()

	// Each runs for a while, so that a source whose server is slow for a moment misses only a few turns.
	starved := map[string]bool{"hold task": true, "hold plain": true, "hold keyed": true}
	for n := 4; n <= each && len(starved) > 0; n++ {
		time.Sleep(100 * time.Millisecond)
		c.letGo <- struct{}{}
		delete(starved, c.await(t, n)[n-1])
	}
	if len(starved) > 0 {
		t.Error("starved:", starved)
	}
	close(c.letGo)
	c.await(t, 3+3*each)
	a.WaitIdle()
	if c.most != 1 {
		t.Error("at once:", c.most)
	}
}
