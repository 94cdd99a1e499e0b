package jobs_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/jmoiron/sqlx"

	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/services/internal/jobstore"
	"github.com/lastcall/lastcall/services/jobs"
)

// misbehave does what its payload says.
func misbehave(ctx context.Context, payload string) error {
	switch payload {
	case "succeeds":
		return nil
	case "gives up":
		return fmt.Errorf("hopeless: %w", asynq.SkipRetry)
	case "panics":
		panic("boom")
	case "times out":
		<-ctx.Done()
		return ctx.Err()
	case "refused":
		return jobs.SetResult(ctx, payload)
	}
	return errors.New(payload)
}

// hooked is a program whose hook writes to the table hooked, and then calls rest if there is one.
func hooked(rest func(context.Context, *app.App, *sqlx.Tx, jobs.Job) error) app.Setup {
	return func(a *app.App) error {
		defined := jobs.Define(a.Jobs, "t", misbehave, jobs.MaxAttempts(1))
		defined.OnFailure(func(ctx context.Context, tx *sqlx.Tx, job jobs.Job, payload string) error {
			_, err := tx.ExecContext(ctx, "INSERT INTO hooked VALUES ($1, $2, $3)", job.ID, payload, job.LastError)
			if err != nil || rest == nil {
				return err
			}
			return rest(ctx, a, tx, job)
		})
		return nil
	}
}

func unhooked(a *app.App) error {
	jobs.Define(a.Jobs, "t", misbehave, jobs.MaxAttempts(1))
	return nil
}

func startWithLedger(t *testing.T, setup app.Setup) *apptest.App {
	t.Helper()
	a := apptest.StartOn(t, servers(t), setup)
	a.DB.MustExec("CREATE TABLE hooked (job uuid, payload text, error text)")
	return a
}

// awaitHook waits for a job to fail, and for its hook's job to have a status.
func awaitHook(t *testing.T, a *apptest.App, id string, status jobs.Status) jobs.Job {
	t.Helper()
	return await(t, a, await(t, a, id, jobs.Failed).FailureHook, status)
}

func mustRetry(t *testing.T, a *apptest.App, id string) {
	t.Helper()
	if _, err := a.Jobs.Retry(t.Context(), id); err != nil {
		t.Fatal(err)
	}
}

// crashOnce makes a job look like one whose worker died under it, after so many earlier crashes.
func crashOnce(a *apptest.App, id string, earlier int) {
	a.DB.MustExec(`INSERT INTO lastcall_workers (id, seen_at, died) VALUES ('dead', now(), true) ON CONFLICT DO NOTHING`)
	a.DB.MustExec(`INSERT INTO lastcall_claimants VALUES ('dead', 'gone:7', '{}', now()) ON CONFLICT DO NOTHING`)
	a.DB.MustExec(`UPDATE lastcall_jobs SET status = 'running', worker = 'dead', started_at = now(), run_at = now(),
		attempts = attempts + 1, delivery = delivery + 1, crashes = $2 WHERE id = $1`, id, earlier)
}

func inAnHour() jobs.Option { return jobs.RunAt(time.Now().Add(time.Hour)) }

func TestTheHookRunsOnceWhateverTheCause(t *testing.T) {
	a := startWithLedger(t, hooked(nil))
	a.DB.MustExec(`ALTER TABLE lastcall_jobs ADD CHECK (result::text <> '"refused"')`)
	submit(t, a, "succeeds")
	submit(t, a, "fails")
	submit(t, a, "gives up", jobs.MaxAttempts(5))
	submit(t, a, "panics", jobs.Limit("k", 1))
	submit(t, a, "times out", jobs.Timeout(time.Millisecond))
	submit(t, a, "refused")
	crashOnce(a, submit(t, a, "crashes", inAnHour()), 4)
	a.DB.MustExec(`UPDATE lastcall_jobs SET payload = '7', run_at = now() WHERE id = $1`, submit(t, a, "", inAnHour()))
	a.WaitIdle()

	var got []string
	if err := a.DB.Select(&got, `SELECT payload || '/' || left(error, 16) FROM hooked ORDER BY job`); err != nil {
		t.Fatal(err)
	}
	want := "fails/fails; gives up/hopeless: skip r; panics/panic: boom; times out/context deadline; " +
		"refused/its outcome was ; crashes/its worker died ; /the payload does"
	if strings.Join(got, "; ") != want {
		t.Errorf("%q", got)
	}
}

func TestAWorkerThatDoesNotKnowTheTypeLeavesTheHookForOneThatDoes(t *testing.T) {
	first := startWithLedger(t, hooked(nil))
	id := submit(t, first, "crashes", inAnHour())
	first.Drain()
	stranger := apptest.StartOn(t, first.Config, func(*app.App) error { return nil })
	crashOnce(stranger, id, 4)
	awaitHook(t, stranger, id, jobs.Pending)

	awaitHook(t, apptest.StartOn(t, first.Config, hooked(nil)), id, jobs.Completed)
	if n := count(t, stranger, "hooked"); n != 1 {
		t.Error("effects:", n)
	}
}

func TestAHookComesAndGoesWithTheWorkersThatHaveIt(t *testing.T) {
	old := startWithLedger(t, unhooked)
	before := await(t, old, submit(t, old, "fails"), jobs.Failed)
	if before.FailureHook != "" || count(t, old, "lastcall_jobs") != 1 {
		t.Fatal("a type with no hook left a job")
	}
	earlier := submit(t, old, "fails", inAnHour())
	old.Drain()

	// Only the worker without the hook serves the job's queue, and it starts last.
	elsewhere := old.Config
	elsewhere.WorkerQueues = map[string]int{"other": 1}
	withHook := apptest.StartOn(t, elsewhere, hooked(nil))
	old = apptest.StartOn(t, old.Config, unhooked)
	mustRetry(t, old, earlier)
	awaitHook(t, old, earlier, jobs.Pending)
	withHook.Drain()
	old.Drain()
	live := fmt.Sprintf("lastcall_workers WHERE seen_at > now() - interval '%v seconds'", jobstore.DeadAfter.Seconds())
	apptest.Eventually(t, "both have left, or fallen silent", func() bool { return count(t, old, live) == 0 })

	rolledBack := apptest.StartOn(t, old.Config, unhooked)
	if after := await(t, rolledBack, submit(t, rolledBack, "fails"), jobs.Failed); after.FailureHook != "" {
		t.Error("the hook outlasted its workers")
	}
}

func TestAHookThatFailsIsRolledBackShownAndTriedAgain(t *testing.T) {
	var calls atomic.Int32
	a := startWithLedger(t, hooked(func(context.Context, *app.App, *sqlx.Tx, jobs.Job) error {
		switch calls.Add(1) {
		case 1:
			panic("in the hook")
		case 2:
			return asynq.SkipRetry
		}
		return nil
	}))
	hook := awaitHook(t, a, submit(t, a, "fails"), jobs.Failed)
	if hook.Type != "t:on-failure" || count(t, a, "hooked") != 0 || count(t, a, "lastcall_jobs") != 2 {
		t.Errorf("it left an effect, or a hook of its own: %+v", hook)
	}
	mustRetry(t, a, hook.ID)
	await(t, a, hook.ID, jobs.Completed)
	if got := outcomes(t, a, hook.ID); got != "1 panicked, 2 failed, 1 completed" || count(t, a, "hooked") != 1 {
		t.Error(got, count(t, a, "hooked"))
	}
}

func TestOfTwoRunsOfAHookOnlyOneCommits(t *testing.T) {
	began, proceed := make(chan string, 2), make(chan struct{})
	a := startWithLedger(t, hooked(func(ctx context.Context, _ *app.App, _ *sqlx.Tx, _ jobs.Job) error {
		id, _ := jobs.Current(ctx)
		began <- id
		<-proceed
		return nil
	}))
	submit(t, a, "fails")
	hook := <-began
	crashOnce(a, hook, 0) // its worker is taken for dead, but goes on
	close(proceed)
	await(t, a, hook, jobs.Completed)
	a.WaitIdle()
	if n := count(t, a, "hooked"); n != 1 || len(began) != 1 {
		t.Error("effects:", n, "further runs:", len(began))
	}
}

func TestARetryBeforeTheHookSkipsItAndACancellationDoesNot(t *testing.T) {
	first := startWithLedger(t, hooked(nil))
	retried, cancelled := submit(t, first, "retried", inAnHour()), submit(t, first, "cancelled", inAnHour())
	first.Drain()
	stranger := apptest.StartOn(t, first.Config, func(*app.App) error { return nil })
	crashOnce(stranger, retried, 4)
	crashOnce(stranger, cancelled, 4)
	stale := awaitHook(t, stranger, retried, jobs.Pending)
	awaitHook(t, stranger, cancelled, jobs.Pending)
	mustRetry(t, stranger, retried)
	if _, err := stranger.Jobs.Cancel(t.Context(), cancelled); err != nil {
		t.Fatal(err)
	}

	a := apptest.StartOn(t, first.Config, hooked(nil))
	a.WaitIdle()
	if result := await(t, a, stale.ID, jobs.Completed).Result; !strings.Contains(string(result), "skipped") {
		t.Error("the hook of the failure that was retried:", string(result))
	}
	if count(t, a, "hooked WHERE payload = 'cancelled'") != 1 || count(t, a, "hooked WHERE payload = 'retried'") != 1 {
		t.Error("want one effect for the cancelled job, and one for the other's second failure")
	}
	mustRetry(t, a, retried)
	a.WaitIdle()
	if n := count(t, a, "hooked WHERE payload = 'retried'"); n != 2 {
		t.Error("effects after one more failure:", n)
	}
}

func TestAHookRetriesOrCancelsTheJobThatHoldsAnOrder(t *testing.T) {
	var calls atomic.Int32
	a := startWithLedger(t, hooked(func(ctx context.Context, a *app.App, tx *sqlx.Tx, job jobs.Job) error {
		act := a.Jobs.CancelTx
		if calls.Add(1) == 1 {
			act = a.Jobs.RetryTx
		}
		_, err := act(ctx, tx, job.ID)
		return err
	}))
	first := submit(t, a, "fails", jobs.InOrder("k"), jobs.Limit("k", 1))
	behind := await(t, a, submit(t, a, "succeeds", jobs.InOrder("k")), jobs.Completed)
	job := await(t, a, first, jobs.Cancelled)
	if got := outcomes(t, a, first); got != "1 failed, 1 failed" || count(t, a, "hooked") != 2 {
		t.Error(got, count(t, a, "hooked"))
	}
	if behind.FinishedAt.Before(*job.FinishedAt) { // StartedAt is when its claim began, which may be sooner
		t.Error("the job behind did not wait")
	}
}

func TestRetryTxAndCancelTxRollBack(t *testing.T) {
	a := apptest.StartOn(t, servers(t), unhooked)
	failed := await(t, a, submit(t, a, "fails"), jobs.Failed)
	completed := await(t, a, submit(t, a, "succeeds"), jobs.Completed)
	tx := a.DB.MustBegin()
	if _, err := a.Jobs.CancelTx(t.Context(), tx, completed.ID); !errors.Is(err, jobs.ErrConflict) {
		t.Error(err)
	}
	if _, err := a.Jobs.RetryTx(t.Context(), tx, "no such ID"); !errors.Is(err, jobs.ErrNotFound) {
		t.Error(err)
	}
	if job, err := a.Jobs.RetryTx(t.Context(), tx, failed.ID); err != nil || job.Status != jobs.Pending {
		t.Error(job, err)
	}
	if err := tx.Rollback(); err != nil {
		t.Fatal(err)
	}
	if job, err := a.Jobs.Get(t.Context(), failed.ID); err != nil || !job.FinishedAt.Equal(*failed.FinishedAt) {
		t.Error(job, err)
	}
}

func prune(t *testing.T, a *apptest.App, retention time.Duration) {
	t.Helper()
	if _, err := (*jobstore.Store)(a.Jobs).Prune(t.Context(), retention); err != nil {
		t.Fatal(err)
	}
}

func TestPruningWaitsForTheHookAndTakesTheAttempts(t *testing.T) {
	a := startWithLedger(t, hooked(nil))
	a.DB.MustExec(`
		CREATE FUNCTION put_off() RETURNS trigger LANGUAGE plpgsql AS
			$$ BEGIN NEW.run_at := now() + interval '1 hour'; RETURN NEW; END $$;
		CREATE TRIGGER put_off BEFORE INSERT ON lastcall_jobs FOR EACH ROW WHEN (NEW.type <> 't') EXECUTE FUNCTION put_off()`)
	hook := awaitHook(t, a, submit(t, a, "fails"), jobs.Pending)
	prune(t, a, -time.Minute)
	if count(t, a, "lastcall_jobs") != 2 || count(t, a, "lastcall_attempts") != 1 {
		t.Fatal("the job was pruned before its hook ran")
	}
	mustRetry(t, a, hook.ID)
	a.WaitIdle()
	prune(t, a, -time.Minute)
	if count(t, a, "hooked") != 1 || count(t, a, "lastcall_jobs")+count(t, a, "lastcall_attempts") != 0 {
		t.Error("the hook did not run, or something is left")
	}
}

func TestAHookCannotBeSubmitted(t *testing.T) {
	a := apptest.StartOn(t, servers(t), hooked(nil))
	status, answer := a.Do("POST /jobs", `{"type":"t:on-failure","payload":{}}`)
	if status != http.StatusBadRequest || !strings.Contains(answer, "only the failure") {
		t.Error(status, answer)
	}
}
