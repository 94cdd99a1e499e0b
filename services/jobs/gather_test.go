package jobs_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/lastcall/lastcall/infra/config"
	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/services/internal/jobstore"
	"github.com/lastcall/lastcall/services/jobs"
)

// A family is a program with one type, "t", whose payload names its handler.
type family struct {
	*apptest.App
	t    *testing.T
	app  *app.App
	kind *jobs.Type[string]
}

// roles are handlers by the payload's first word. They get the rest.
type roles map[string]func(ctx context.Context, f *family, rest string) error

func startFamily(t *testing.T, cfg config.Config, handlers roles) *family {
	t.Helper()
	f := &family{t: t}
	f.App = apptest.StartOn(t, cfg, func(a *app.App) error {
		f.app = a
		f.kind = jobs.Define(a.Jobs, "t", func(ctx context.Context, payload string) error {
			role, rest, _ := strings.Cut(payload, " ")
			if handler := handlers[role]; handler != nil {
				return handler(ctx, f, rest)
			}
			return jobs.SetResult(ctx, payload)
		}, jobs.MaxAttempts(1))
		return nil
	})
	return f
}

// gather sets the children's results as the job's own.
func (f *family) gather(ctx context.Context, payloads []string, opts ...jobs.Option) error {
	children, err := f.kind.Gather(ctx, "all", payloads, opts...)
	if err != nil {
		return err
	}
	results := []json.RawMessage{}
	for _, child := range children {
		results = append(results, child.Result)
	}
	return jobs.SetResult(ctx, results)
}

// gathering is a role whose children's payloads are the rest of its own, between commas.
func gathering(opts ...jobs.Option) func(context.Context, *family, string) error {
	return func(ctx context.Context, f *family, rest string) error {
		return f.gather(ctx, strings.Split(rest, ","), opts...)
	}
}

func (f *family) submit(payload string, opts ...jobs.Option) string {
	f.t.Helper()
	return submit(f.t, f.App, payload, opts...)
}

func (f *family) await(id string, status jobs.Status) jobs.Job {
	f.t.Helper()
	return await(f.t, f.App, id, status)
}

func (f *family) wantResult(id, want string) {
	f.t.Helper()
	if got := string(f.await(id, jobs.Completed).Result); got != want {
		f.t.Errorf("the result is %s, want %s", got, want)
	}
}

// find waits for the job with this payload.
func (f *family) find(payload string) (id string) {
	f.t.Helper()
	apptest.Eventually(f.t, "there is a job "+payload, func() bool {
		return f.DB.Get(&id, "SELECT id FROM lastcall_jobs WHERE payload #>> '{}' = $1", payload) == nil
	})
	return id
}

func (f *family) awaitCount(from string, want int) {
	f.t.Helper()
	apptest.Eventually(f.t, fmt.Sprint(from, " has ", want), func() bool { return count(f.t, f.App, from) == want })
}

func (f *family) cancel(id string) {
	f.t.Helper()
	if _, err := f.Jobs.Cancel(f.t.Context(), id); err != nil {
		f.t.Fatal(err)
	}
}

// lock holds a job's row until the transaction ends.
func (f *family) lock(id string) *sqlx.Tx {
	tx := f.DB.MustBegin()
	f.t.Cleanup(func() { _ = tx.Rollback() })
	tx.MustExec("SELECT FROM lastcall_jobs WHERE id = $1 FOR UPDATE", id)
	return tx
}

func untilClosed(ctx context.Context, gate <-chan struct{}) error {
	select {
	case <-gate:
		return nil
	case <-jobs.Draining(ctx):
		return jobs.Yield(ctx, nil)
	}
}

func TestNestedGathersFinishInOneSlotAndUnderOneLimit(t *testing.T) {
	cfg := servers(t)
	cfg.WorkerConcurrency = 1
	limit := jobs.Limit("k", 1)
	f := startFamily(t, cfg, roles{
		"top": func(ctx context.Context, f *family, _ string) error {
			if _, err := f.kind.Gather(ctx, "first", []string{"x"}); err != nil {
				return nil //nolint:nilerr // swallowed, and still it must not complete
			}
			return f.gather(ctx, []string{"middle a,b", "none", "middle c"}, limit)
		},
		"middle": gathering(limit),
		"none":   func(ctx context.Context, f *family, _ string) error { return f.gather(ctx, nil) },
	})
	id := f.submit("top", limit, jobs.InOrder("tops"))
	f.WaitIdle()
	f.wantResult(id, `[["a","b"],[],["c"]]`)
	if got := outcomes(t, f.App, id); got != "1 parked, 1 parked, 1 completed" {
		t.Error(got)
	}
	if child := f.await(f.find("middle c"), jobs.Completed); child.Parent != id || count(t, f.App, "lastcall_jobs") != 8 {
		t.Errorf("a child has no parent, or was submitted twice: %+v", child)
	}
}

func TestManyChildrenComeBackInOrder(t *testing.T) {
	var payloads []string
	for i := range 2600 { // more than one statement carries
		payloads = append(payloads, strconv.Itoa(i))
	}
	f := startFamily(t, servers(t), roles{"parent": gathering()})
	want, _ := json.Marshal(payloads)
	f.wantResult(f.submit("parent "+strings.Join(payloads, ",")), string(want))
}

func TestARunThatHasLostItsJobSubmitsNoChildren(t *testing.T) {
	gate, gathered := make(chan struct{}), make(chan error, 1)
	f := startFamily(t, servers(t), roles{"parent": func(ctx context.Context, f *family, _ string) error {
		_ = untilClosed(ctx, gate)
		gathered <- f.gather(context.WithoutCancel(ctx), []string{"a"})
		return nil
	}})
	f.cancel(f.await(f.submit("parent"), jobs.Running).ID)
	close(gate)
	if err := <-gathered; !errors.Is(err, jobs.ErrLost) || count(t, f.App, "lastcall_jobs") != 1 {
		t.Error(err)
	}
}

func TestAParentWakesHoweverItsChildEnds(t *testing.T) {
	f := startFamily(t, servers(t), roles{
		"parent": gathering(inAnHour()),
		"fails":  func(context.Context, *family, string) error { return errors.New("boom") },
		"commits": func(ctx context.Context, f *family, _ string) error {
			tx := f.app.DB.MustBeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelSerializable})
			return errors.Join(jobs.Complete(ctx, tx, nil), tx.Commit())
		},
	})
	start := func(id string) { mustRetry(t, f.App, id) }
	for _, c := range []struct {
		child  string
		end    func(id string)
		status jobs.Status
		error  string
	}{
		{"returns", start, jobs.Completed, ""},
		{"commits", start, jobs.Completed, ""},
		{"fails", start, jobs.Failed, "at index 0 failed: boom"},
		{"cancelled", f.cancel, jobs.Failed, "at index 0 was cancelled"},
		{"crashes", func(id string) { crashOnce(f.App, id, 4) }, jobs.Failed, "its worker died"},
		{"deleted", func(id string) { f.DB.MustExec("DELETE FROM lastcall_jobs WHERE id = $1", id) }, jobs.Failed, "deleted"},
	} {
		id := f.submit("parent " + c.child)
		awaitHoldup(t, f.App, id, "1 of its 1 children")
		f.awaitCount("lastcall_changes", 0)
		c.end(f.find(c.child))
		if job := f.await(id, c.status); !strings.Contains(job.LastError, c.error) {
			t.Errorf("%s: %s", c.child, job.LastError)
		}
	}
}

func TestAParentWakesIfItsChildrenEndedBeforeItParked(t *testing.T) {
	gate := make(chan struct{})
	f := startFamily(t, servers(t), roles{"parent": func(ctx context.Context, f *family, _ string) error {
		err := f.gather(ctx, []string{"a", "b"})
		_ = untilClosed(ctx, gate)
		return err
	}})
	id := f.submit("parent")
	f.awaitCount("lastcall_gathers WHERE ended = 2", 1)
	close(gate)
	f.wantResult(id, `["a","b"]`)
}

func TestChildrenEndWhileTheirParentIsLocked(t *testing.T) {
	gate := make(chan struct{})
	f := startFamily(t, servers(t), roles{
		"parent": gathering(),
		"child": func(ctx context.Context, f *family, name string) error {
			_ = untilClosed(ctx, gate)
			return f.app.Tx(ctx, func(tx *sqlx.Tx) error { return jobs.Complete(ctx, tx, name) })
		},
	})
	id := f.submit("parent child a,child b")
	awaitHoldup(t, f.App, id, "children")
	tx := f.lock(id)
	close(gate)
	f.awaitCount("lastcall_gathers WHERE ended = 2", 1)
	f.wantResult(f.submit("parent c"), `["c"]`)
	_ = tx.Rollback()
	f.wantResult(id, `["a","b"]`)
}

func TestAParkedParentShowsItsChildren(t *testing.T) {
	f := startFamily(t, servers(t), roles{"parent": func(ctx context.Context, f *family, _ string) error {
		jobs.SetProgress(ctx, 7, 9)
		return f.gather(ctx, []string{"a", "b", "c"}, inAnHour())
	}})
	id := f.submit("parent")
	mustRetry(t, f.App, f.find("a"))
	awaitHoldup(t, f.App, id, `2 of its 3 children in "all"`)
	if job := f.await(id, jobs.Pending); job.Progress != (jobs.Progress{Done: 1, Total: 3}) {
		t.Error(job.Progress)
	}
	counts, err := (*jobstore.Store)(f.Jobs).Count(t.Context())
	if err != nil || counts["default"] != (jobstore.Counts{Held: 1, Scheduled: 2}) {
		t.Error(counts, err)
	}
}

func TestRetryingAParentRetriesOnlyWhatFailed(t *testing.T) {
	var isMended atomic.Bool
	f := startFamily(t, servers(t), roles{
		"top": func(ctx context.Context, f *family, _ string) error {
			return f.gather(ctx, []string{"a", "middle b,broken"})
		},
		"middle": gathering(),
		"broken": func(ctx context.Context, _ *family, _ string) error {
			if !isMended.Load() {
				return errors.New("boom")
			}
			return jobs.SetResult(ctx, "mended")
		},
	})
	id := f.submit("top", jobs.MaxAttempts(25))
	job := f.await(id, jobs.Failed)
	if !strings.Contains(job.LastError, f.find("middle b,broken")+" at index 1 failed") ||
		!strings.Contains(job.LastError, f.find("broken")+" at index 1 failed: boom") || job.Attempts != 1 {
		t.Errorf("%+v", job)
	}

	mustRetry(t, f.App, id)
	f.await(id, jobs.Failed) // one retry covers one failure
	isMended.Store(true)
	mustRetry(t, f.App, id)
	f.wantResult(id, `["a",["b","mended"]]`)
	runs := []int{}
	for _, payload := range []string{"a", "b", "broken"} {
		runs = append(runs, len(attemptsOf(t, f.App, f.find(payload))))
	}
	if !slices.Equal(runs, []int{1, 1, 3}) {
		t.Error("runs:", runs)
	}
}

func TestAParentMayGoOnWithoutAFailedChild(t *testing.T) {
	f := startFamily(t, servers(t), roles{
		"parent": func(ctx context.Context, f *family, _ string) error {
			children, err := f.kind.Gather(ctx, "all", []string{"a", "fails", "behind"}, jobs.InOrder("theirs"))
			if !errors.Is(err, jobs.ErrChildFailed) {
				return err
			}
			return jobs.SetResult(ctx, []jobs.Status{children[0].Status, children[1].Status, children[2].Status})
		},
		"fails": func(context.Context, *family, string) error { return errors.New("boom") },
	})
	f.wantResult(f.submit("parent", jobs.InOrder("its own")), `["completed","failed","pending"]`)
}

func TestCancellingAParentCancelsItsDescendants(t *testing.T) {
	f := startFamily(t, servers(t), roles{
		"top": func(ctx context.Context, f *family, _ string) error {
			return f.gather(ctx, []string{"a", "middle b,c"})
		},
		"middle": gathering(inAnHour()),
	})
	id := f.submit("top")
	awaitHoldup(t, f.App, f.find("middle b,c"), "children")
	f.await(f.find("a"), jobs.Completed)
	tx := f.lock(f.find("c"))
	f.cancel(id)
	f.await(f.find("b"), jobs.Cancelled)
	_ = tx.Rollback()
	f.await(f.find("c"), jobs.Cancelled)
	f.awaitCount("lastcall_cancellations", 0)

	mustRetry(t, f.App, id)
	f.wantResult(id, `["a",["b","c"]]`)
}

func TestACancellationNeedsNoWorkerAndARetryOvertakesIt(t *testing.T) {
	handlers := roles{"parent": gathering(inAnHour())}
	worker := startFamily(t, servers(t), handlers)
	gone, spared := worker.submit("parent a"), worker.submit("parent b")
	awaitHoldup(t, worker.App, gone, "children")
	awaitHoldup(t, worker.App, spared, "children")
	worker.Drain()

	f := startFamily(t, only(worker.Config, "api"), handlers)
	err := inTx(f.App, func(tx *sqlx.Tx) error {
		_, err := f.Jobs.CancelTx(t.Context(), tx, spared)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	mustRetry(t, f.App, spared)
	f.cancel(gone)
	f.await(f.find("a"), jobs.Cancelled)
	f.await(f.find("b"), jobs.Pending)
}

func TestPruningKeepsChildrenWhileTheirParentMayRun(t *testing.T) {
	f := startFamily(t, servers(t), roles{"parent": gathering(inAnHour())})
	id := f.submit("parent a,b")
	mustRetry(t, f.App, f.find("a"))
	f.await(f.find("a"), jobs.Completed)
	prune(t, f.App, -time.Minute)

	f.cancel(f.find("b"))
	f.await(id, jobs.Failed)
	tx := f.lock(id) // so it stays, as one would that failed long after its children
	prune(t, f.App, -time.Minute)
	_ = tx.Rollback()
	if n := count(t, f.App, "lastcall_jobs"); n != 3 {
		t.Fatal("jobs left:", n)
	}

	mustRetry(t, f.App, id)
	f.wantResult(id, `["a","b"]`)
	apptest.Eventually(t, "nothing is left", func() bool {
		prune(t, f.App, 0)
		return count(t, f.App, "lastcall_jobs")+count(t, f.App, "lastcall_gathers") == 0
	})
}

func TestGatherRefusesWhatCannotWork(t *testing.T) {
	f := startFamily(t, servers(t), roles{
		"unique":     gathering(jobs.Unique("k")),
		"idempotent": gathering(jobs.IdempotencyKey("k")),
		"ordered":    gathering(jobs.InOrder("k")),
		"above":      gathering(),
		"twice": func(ctx context.Context, f *family, _ string) error {
			return errors.Join(f.gather(ctx, nil), f.gather(ctx, nil))
		},
	})
	for payload, want := range map[string]string{
		"unique x":        "cannot be Unique",
		"idempotent x":    "cannot have an IdempotencyKey",
		"ordered x":       `cannot be InOrder("k")`,
		"above ordered x": `cannot be InOrder("k")`,
		"twice":           `"all" is used twice`,
	} {
		job := f.await(f.submit(payload, jobs.InOrder("k")), jobs.Failed)
		if !strings.Contains(job.LastError, want) {
			t.Errorf("%s: %s", payload, job.LastError)
		}
		f.cancel(job.ID)
	}
	if _, err := f.kind.Gather(t.Context(), "all", []string{"x"}); !errors.Is(err, jobs.ErrNotJob) {
		t.Error(err)
	}
	f.awaitCount(`lastcall_jobs WHERE payload::text = '"x"'`, 0)
}
