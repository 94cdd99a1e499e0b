package jobs_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/jmoiron/sqlx"

	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/services/jobs"
)

// A counter is a program that notes each start. A job whose payload begins with
// "hold" runs until it is let go, and one that begins with "fail" fails for good.
type counter struct {
	mu      sync.Mutex
	starts  []string
	times   []time.Time
	running int
	most    int
	letGo   chan struct{}
}

func newCounter() *counter { return &counter{letGo: make(chan struct{})} }

func (c *counter) setup() app.Setup {
	return handling(func(_ context.Context, _ *app.App, payload string) error {
		c.mu.Lock()
		c.starts = append(c.starts, payload)
		c.times = append(c.times, time.Now())
		c.running++
		c.most = max(c.most, c.running)
		c.mu.Unlock()
		defer func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.running--
		}()
		switch {
		case strings.HasPrefix(payload, "hold"):
			<-c.letGo
		case strings.HasPrefix(payload, "fail"):
			return asynq.SkipRetry
		}
		time.Sleep(2 * time.Millisecond)
		return nil
	})
}

func (c *counter) started() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.starts)
}

func (c *counter) await(t *testing.T, n int) []string {
	t.Helper()
	apptest.Eventually(t, fmt.Sprint(n, " jobs have started"), func() bool { return len(c.started()) >= n })
	return c.started()
}

func awaitNothingLeft(t *testing.T, a *apptest.App) {
	t.Helper()
	for _, table := range []string{"turns", "waits", "keys", "holds", "starts"} {
		apptest.Eventually(t, "no "+table+" are left", func() bool { return count(t, a, "lastcall_"+table) == 0 })
	}
}

func awaitHoldup(t *testing.T, a *apptest.App, id, text string) {
	t.Helper()
	apptest.Eventually(t, "the job waits for "+text, func() bool {
		job, _ := a.Jobs.Get(t.Context(), id)
		return strings.Contains(job.WaitingFor, text)
	})
}

func TestALimitHoldsAcrossWorkersAndIsUsedInFull(t *testing.T) {
	cfg, c := servers(t), newCounter()
	a := apptest.StartOn(t, cfg, c.setup())
	apptest.StartOn(t, only(cfg, "worker"), c.setup())
	var last string
	for i := range 60 { // in six lines
		last = submit(t, a, "hold", jobs.Limit(`a "key", {odd}\`, 3), jobs.Tenant(fmt.Sprint("t,", i%6)))
	}
	c.await(t, 3)
	awaitHoldup(t, a, last, `limit:a "key", {odd}\`)
	await(t, a, submit(t, a, "other", jobs.Limit("other", 1)), jobs.Completed)
	close(c.letGo)
	c.await(t, 61)
	a.WaitIdle()
	if c.most != 4 { // with the other
		t.Error("at once:", c.most)
	}
	awaitNothingLeft(t, a)
}

func TestACancelledRunKeepsItsPlaceUntilItEnds(t *testing.T) {
	c := newCounter()
	a := apptest.StartOn(t, servers(t), c.setup())
	first := submit(t, a, "hold", jobs.Limit("k", 1))
	c.await(t, 1)
	second := submit(t, a, "second", jobs.Limit("k", 1))
	if _, err := a.Jobs.Cancel(t.Context(), first); err != nil {
		t.Fatal(err)
	}
	await(t, a, submit(t, a, "other", jobs.Tenant("other")), jobs.Completed)
	awaitHoldup(t, a, second, "limit:k")
	close(c.letGo)
	await(t, a, second, jobs.Completed)
	awaitNothingLeft(t, a)
}

func TestNoSpanSeesMoreStartsThanItsRate(t *testing.T) {
	const n, per = 4, 150 * time.Millisecond
	cfg, c := servers(t), newCounter()
	a := apptest.StartOn(t, cfg, c.setup())
	apptest.StartOn(t, only(cfg, "worker"), c.setup())
	for i := range 6 * n {
		submit(t, a, "", jobs.Rate("k", n, per), jobs.InOrder(fmt.Sprint(i%7)))
	}
	c.await(t, 6*n)
	a.WaitIdle()

	// A job starts between its claim and its handler's first line, however far apart those are.
	var claimed []time.Time
	if err := a.DB.Select(&claimed, "SELECT started_at FROM lastcall_jobs ORDER BY started_at"); err != nil {
		t.Fatal(err)
	}
	for i := n; i < len(c.times); i++ {
		if span := c.times[i].Sub(claimed[i-n]); span < per {
			t.Errorf("%d starts in %v", n+1, span)
		}
	}
	awaitNothingLeft(t, a)
}

func TestAFailureHoldsItsOrderUntilItIsCancelled(t *testing.T) {
	c := newCounter()
	a := apptest.StartOn(t, servers(t), c.setup())
	var ids []string
	want := []string{"0", "1", "fail", "3", "4", "5"}
	for i, payload := range want {
		queue := []string{"low", "critical"}[i%2]
		ids = append(ids, submit(t, a, payload, jobs.InOrder("k"), jobs.Queue(queue)))
	}
	awaitHoldup(t, a, ids[5], ids[2]+", which is first in its order and has failed")
	await(t, a, submit(t, a, "other", jobs.InOrder("other")), jobs.Completed)
	if _, err := a.Jobs.Cancel(t.Context(), ids[2]); err != nil {
		t.Fatal(err)
	}
	await(t, a, ids[5], jobs.Completed)
	if got := c.started(); !slices.Equal(got, slices.Insert(want, 3, "other")) {
		t.Error(got)
	}
	awaitNothingLeft(t, a)
}

func TestALaterTimeHoldsAnOrderButNoOtherLine(t *testing.T) {
	c := newCounter()
	a := apptest.StartOn(t, servers(t), c.setup())
	later := jobs.RunAt(time.Now().Add(time.Hour))
	first := submit(t, a, "first", jobs.InOrder("k"), later)
	second := submit(t, a, "second", jobs.InOrder("k"))
	never := submit(t, a, "never", jobs.Limit("k", 1), later)
	await(t, a, submit(t, a, "soon", jobs.Limit("k", 1), jobs.RunAt(time.Now().Add(200*time.Millisecond))), jobs.Completed)
	_, retryErr := a.Jobs.Retry(t.Context(), first)
	_, cancelErr := a.Jobs.Cancel(t.Context(), never)
	await(t, a, second, jobs.Completed)
	if got := c.started(); !slices.Equal(got, []string{"soon", "first", "second"}) {
		t.Error(got, retryErr, cancelErr)
	}
	awaitNothingLeft(t, a)
}

func TestSlotsGoRoundTheTenants(t *testing.T) {
	for name, shared := range map[string]jobs.Option{"for slots": nil, "for a key": jobs.Limit("shared", 1)} {
		t.Run(name, func(t *testing.T) {
			cfg, c := servers(t), newCounter()
			cfg.WorkerConcurrency = 1
			if shared != nil {
				cfg.WorkerConcurrency = 50
			}
			a := apptest.StartOn(t, only(cfg, "api"), c.setup())
			for i := range 40 {
				submit(t, a, "noisy", jobs.Tenant("noisy"), jobs.InOrder(fmt.Sprint(i)), shared)
			}
			for range 3 {
				submit(t, a, "quiet", jobs.Tenant("quiet"), shared)
			}
			apptest.StartOn(t, only(cfg, "worker"), c.setup())
			if first := c.await(t, 43)[:8]; strings.Count(strings.Join(first, " "), "quiet") != 3 {
				t.Error(first)
			}
		})
	}
}

func TestALockedJobHoldsBackNoOtherAndRunsLater(t *testing.T) {
	cfg, c := servers(t), newCounter()
	a := apptest.StartOn(t, only(cfg, "api"), c.setup())
	locked := submit(t, a, "locked", jobs.Limit("k", 1))
	free := submit(t, a, "free", jobs.Limit("k", 1))
	tx := a.DB.MustBegin()
	tx.MustExec("SELECT FROM lastcall_jobs WHERE id = $1 FOR UPDATE", locked)
	apptest.StartOn(t, only(cfg, "worker"), c.setup())
	await(t, a, free, jobs.Completed)
	if err := tx.Rollback(); err != nil {
		t.Fatal(err)
	}
	await(t, a, locked, jobs.Completed)
	awaitNothingLeft(t, a)
}

func TestAPausedQueueKeepsNoKeyFromAnother(t *testing.T) {
	c := newCounter()
	a := apptest.StartOn(t, servers(t), c.setup())
	submit(t, a, "hold", jobs.Limit("k", 1))
	c.await(t, 1)
	submit(t, a, "paused", jobs.Limit("k", 1), jobs.Queue("low"))
	open := submit(t, a, "open", jobs.Limit("k", 1), jobs.Queue("critical"))
	apptest.Eventually(t, "both wait", func() bool { return count(t, a, "lastcall_waits") == 2 })
	if err := asynq.NewInspectorFromRedisClient(a.Redis).PauseQueue("low"); err != nil {
		t.Fatal(err)
	}
	close(c.letGo)
	await(t, a, open, jobs.Completed)
	if got := c.started(); len(got) != 2 {
		t.Error(got)
	}
}

func TestAKeyIsForgottenIfTheJobThatItWokeIsGone(t *testing.T) {
	c := newCounter()
	a := apptest.StartOn(t, servers(t), c.setup())
	first := submit(t, a, "hold", jobs.Limit("k", 1))
	c.await(t, 1)
	second := submit(t, a, "second", jobs.Limit("k", 1), jobs.Queue("low"))
	apptest.Eventually(t, "it waits", func() bool { return count(t, a, "lastcall_waits") == 1 })
	// With no trigger, as if it went just after the wake.
	a.DB.MustExec("SET LOCAL session_replication_role = replica; DELETE FROM lastcall_jobs WHERE id = '" + second + "'")
	close(c.letGo)
	await(t, a, first, jobs.Completed)
	awaitNothingLeft(t, a)
}

func TestALargeKeyedPayloadArrivesWhole(t *testing.T) {
	c := newCounter()
	a := apptest.StartOn(t, servers(t), c.setup())
	payload := strings.Repeat("x", 200_000)
	await(t, a, submit(t, a, payload, jobs.Tenant("t")), jobs.Completed)
	if c.started()[0] != payload {
		t.Error("it has", len(c.started()[0]), "bytes")
	}
}

func TestAUniqueJobIsReplacedUntilItStarts(t *testing.T) {
	for name, other := range map[string]jobs.Option{"plain": nil, "keyed": jobs.Tenant("t")} {
		t.Run(name, func(t *testing.T) {
			c := newCounter()
			a := apptest.StartOn(t, servers(t), c.setup())
			later := jobs.RunAt(time.Now().Add(time.Hour))
			first := submit(t, a, "old", jobs.Unique("k"), later, other)
			if again := submit(t, a, "hold", jobs.Unique("k"), other); again != first {
				t.Fatal("a second job waits")
			}
			c.await(t, 1)
			var all sync.WaitGroup
			for range 8 {
				all.Go(func() {
					if _, err := a.Jobs.Submit(t.Context(), "t", "next", jobs.Unique("k"), later, other); err != nil {
						t.Error(err)
					}
				})
			}
			all.Wait()
			err := inTx(a, func(tx *sqlx.Tx) error {
				_, err := a.Jobs.SubmitTx(t.Context(), tx, "t", "last", jobs.Unique("k"), other)
				return err
			})
			close(c.letGo)
			c.await(t, 2)
			a.WaitIdle()
			if got := c.started(); err != nil || !slices.Equal(got, []string{"hold", "last"}) || count(t, a, "lastcall_jobs") != 2 {
				t.Error(got, err)
			}
			awaitNothingLeft(t, a)
		})
	}
}

func inTx(a *apptest.App, fn func(*sqlx.Tx) error) error {
	tx := a.DB.MustBegin()
	return errors.Join(fn(tx), tx.Commit())
}

func TestBadTermsAreRefusedWithTheirCause(t *testing.T) {
	a := apptest.StartOn(t, only(servers(t), "api"), succeeding)
	for cause, opts := range map[string][]jobs.Option{
		"limit is empty":      {jobs.Limit("", 1)},
		"at least 1":          {jobs.Limit("k", 0)},
		"span of its rate":    {jobs.Rate("k", 1, 0)},
		"order is empty":      {jobs.InOrder("")},
		"255 bytes":           {jobs.InOrder(strings.Repeat("k", 256))},
		"cannot store":        {jobs.Tenant("\x00")},
		"unique key is empty": {jobs.Unique("")},
		"cannot have both":    {jobs.Unique("k"), jobs.IdempotencyKey("k")},
	} {
		_, err := a.Jobs.Submit(t.Context(), "t", "", opts...)
		if !errors.Is(err, jobs.ErrInvalid) || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: %v", cause, err)
		}
	}
}

func TestWaitIdleDoesNotWaitForJobsThatAreHeldBack(t *testing.T) {
	c := newCounter()
	a := apptest.StartOn(t, servers(t), c.setup())
	failed := submit(t, a, "fail", jobs.InOrder("k"))
	submit(t, a, "behind", jobs.InOrder("k"))
	for range 3 {
		submit(t, a, "rated", jobs.Rate("k", 1, time.Hour))
	}
	a.WaitIdle()
	if got := c.started(); len(got) != 2 {
		t.Fatal(got)
	}
	if _, err := a.Jobs.Cancel(t.Context(), failed); err != nil {
		t.Fatal(err)
	}
	a.WaitIdle()
	if got := c.started(); len(got) != 3 {
		t.Error(got)
	}
}

func TestACancelledJobLeavesNothingInAQueueThatNobodyServes(t *testing.T) {
	cfg := servers(t)
	cfg.JobRetention = time.Second // how often it sweeps
	a := apptest.StartOn(t, cfg, succeeding)
	if _, err := a.Jobs.Cancel(t.Context(), submit(t, a, "", jobs.Limit("k", 1), jobs.Queue("unserved"))); err != nil {
		t.Fatal(err)
	}
	awaitNothingLeft(t, a)
}
