package jobs_test

import (
	"context"
	"testing"
	"time"

	"github.com/lastcall/lastcall/infra/config"
	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/services/jobs"
)

// stepping is a handler that tells of its start, and returns at the next step.
func stepping(started chan<- string, step <-chan struct{}) func(context.Context, string) error {
	return func(_ context.Context, payload string) error {
		started <- payload
		<-step
		return nil
	}
}

func TestABacklogKeepsNoKeyFromAnotherTypeOrQueue(t *testing.T) {
	for name, other := range map[string]struct {
		jobType, queue string
		slots          int
	}{
		"type":            {"other", "default", 10},
		"type, two slots": {"other", "default", 2},
		"queue":           {"busy", "low", 10},
	} {
		t.Run(name, func(t *testing.T) {
			const backlog = 80 // the light queue wins one draw in four
			started := make(chan string, backlog+1)
			step := make(chan struct{})
			handle := stepping(started, step)
			cfg := servers(t)
			cfg.WorkerConcurrency = other.slots
			a := apptest.StartOn(t, cfg, func(a *app.App) error {
				jobs.Define(a.Jobs, "busy", handle, jobs.Limit("k", 1))
				jobs.Define(a.Jobs, "other", handle, jobs.Limit("k", 1))
				return nil
			})
			defer close(step)
			for range backlog {
				if _, err := a.Jobs.Submit(t.Context(), "busy", "noisy", jobs.Tenant("noisy")); err != nil {
					t.Fatal(err)
				}
			}
			<-started
			_, err := a.Jobs.Submit(t.Context(), other.jobType, "quiet", jobs.Tenant("quiet"), jobs.Queue(other.queue))
			if err != nil {
				t.Fatal(err)
			}
			apptest.Eventually(t, "both lines wait", func() bool { return count(t, a, "lastcall_waits") == 2 })

			for range backlog - 1 {
				time.Sleep(200 * time.Millisecond) // a worker goes on looking at a lane for a while
				step <- struct{}{}
				if <-started == "quiet" {
					return
				}
			}
			t.Error("the quiet job waited for the whole backlog")
		})
	}
}

func TestAHeavyQueueKeepsNoRateFromALightOne(t *testing.T) {
	const backlog = 80
	c := newCounter()
	a := apptest.StartOn(t, servers(t), c.setup())
	rate := jobs.Rate("k", 1, 200*time.Millisecond)
	for range backlog {
		submit(t, a, "heavy", rate)
	}
	submit(t, a, "light", rate, jobs.Queue("low"))
	for n := 1; n <= backlog; n++ {
		if c.await(t, n)[n-1] == "light" {
			return
		}
	}
	t.Error("the light queue waited for the whole backlog")
}

func TestTenantsTakeTurnsAtAKeyWhileOtherKeyedJobsRun(t *testing.T) {
	const backlog = 20
	started, step := make(chan string, backlog+1), make(chan struct{})
	handle := stepping(started, step)
	a := apptest.StartOn(t, servers(t), func(a *app.App) error {
		jobs.Define(a.Jobs, "a", handle, jobs.Limit("k", 1), jobs.Tenant("a"))
		jobs.Define(a.Jobs, "h", handle, jobs.Limit("k", 1), jobs.Tenant("h"))
		jobs.Define(a.Jobs, "t", func(context.Context, string) error { return nil }, jobs.Limit("other", 1))
		return nil
	})
	defer close(step)
	submitAs := func(jobType string) {
		if _, err := a.Jobs.Submit(t.Context(), jobType, jobType); err != nil {
			t.Fatal(err)
		}
	}
	for range backlog {
		submitAs("a")
	}
	<-started
	submitAs("h")
	apptest.Eventually(t, "both lines wait", func() bool { return count(t, a, "lastcall_waits") == 2 })

	for range 4 {
		await(t, a, submit(t, a, ""), jobs.Completed) // it sets the queue's round back
		step <- struct{}{}
		if <-started == "h" {
			return
		}
	}
	t.Error("the second tenant was passed over")
}

func TestABacklogKeepsNoKeyFromAnotherWorkersQueue(t *testing.T) {
	const backlog = 80
	started, step := make(chan string, 2*backlog), make(chan struct{})
	setup := func(a *app.App) error {
		jobs.Define(a.Jobs, "t", stepping(started, step), jobs.Limit("k", 1))
		return nil
	}
	near := servers(t)
	far := only(near, "worker")
	near.WorkerQueues = config.Queues{"default": 1}
	far.WorkerQueues = config.Queues{"low": 1}
	a := apptest.StartOn(t, near, setup)
	apptest.StartOn(t, far, setup)
	defer close(step)
	for range backlog {
		submit(t, a, "near")
	}
	holder := <-started
	for range backlog {
		submit(t, a, "far", jobs.Queue("low"))
	}

	handovers := 0
	for range backlog - 1 {
		apptest.Eventually(t, "both lines wait", func() bool { return count(t, a, "lastcall_waits") == 2 })
		time.Sleep(250 * time.Millisecond) // a worker gives way only so often
		freed := time.Now()
		step <- struct{}{}
		next := <-started
		if next != holder {
			handovers++
		} else if after := time.Since(freed); after < 20*time.Millisecond {
			t.Fatal("the same worker took the key again after", after)
		}
		if handovers == 6 {
			return
		}
		holder = next
	}
	t.Error("handovers:", handovers)
}
