package jobs_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/lastcall/lastcall/infra/config"
	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/services/jobs"
	"github.com/lastcall/lastcall/services/worker"
)

// Who runs next.

// addDue stores jobs that have been due for an hour.
func addDue(a *apptest.App, n int, jobType, queue string) {
	a.DB.MustExec(`INSERT INTO lastcall_jobs (id, type, queue, payload, max_attempts, timeout_ms, run_at)
		SELECT gen_random_uuid(), $1, $2, '""', 1, 60000, now() - interval '1 hour' FROM generate_series(1, $3)`, jobType, queue, n)
}

// A ledger notes the runs of all types that begin with "t".
type ledger struct {
	mu   sync.Mutex
	runs []worker.Run
}

func (l *ledger) setup(a *app.App) error {
	mux := asynq.NewServeMux()
	mux.HandleFunc("t", func(ctx context.Context, _ *asynq.Task) error {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.runs = append(l.runs, worker.Current(ctx))
		return nil
	})
	a.Tasks.Mount(mux)
	return nil
}

func (l *ledger) all() []worker.Run {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.runs)
}

func TestAQueuesJobsStartInOrderWhateverTheirTypes(t *testing.T) {
	cfg := servers(t)
	cfg.WorkerConcurrency = 1
	var l ledger
	a := apptest.StartOn(t, only(cfg, "api"), l.setup)
	var want []string
	for i := range 30 {
		job, err := a.Jobs.Submit(t.Context(), fmt.Sprint("t", i*i%7), nil)
		if err != nil {
			t.Fatal(err)
		}
		want = append(want, job.ID)
	}
	apptest.StartOn(t, only(cfg, "worker"), l.setup).WaitIdle()
	if !slices.EqualFunc(l.all(), want, func(run worker.Run, id string) bool { return run.ID == id }) {
		t.Errorf("ran %v\nwant %v", l.all(), want)
	}
}

func TestQueuesGetTheirWeights(t *testing.T) {
	cfg := servers(t)
	var l ledger
	a := apptest.StartOn(t, only(cfg, "api"), l.setup)
	for name := range cfg.WorkerQueues {
		addDue(a, 700, "t", name)
	}
	apptest.StartOn(t, only(cfg, "worker"), l.setup).WaitIdle()
	counts := map[string]int{}
	for _, run := range l.all()[:1000] {
		counts[run.Queue]++
	}
	for name, weight := range cfg.WorkerQueues {
		if off := counts[name] - 100*weight; off < -20 || off > 20 {
			t.Error("of the first 1000:", counts)
		}
	}
}

func TestAJobWaitsBehindNoOtherQueueOrUnknownType(t *testing.T) {
	cfg := servers(t)
	cfg.WorkerConcurrency = 1
	started, finish := make(chan string), make(chan struct{})
	a := apptest.StartOn(t, cfg, handling(func(ctx context.Context, _ *app.App, payload string) error {
		select {
		case started <- payload:
			<-finish
		case <-worker.Draining(ctx):
		}
		return nil
	}))
	addDue(a, 20_000, "t", "critical")
	<-started
	submit(t, a, "the light one", jobs.Queue("low"))
	addDue(a, 20_000, "unknown", "low")  // they are ahead of it, by their times
	awaitLine(t, a, "unknown task type") // so a survey has seen the light one too, while the slot is taken
	finish <- struct{}{}
	if next := <-started; next != "the light one" {
		t.Errorf("%q came first", next)
	}
	close(finish)
	if keys := a.Redis.Keys(t.Context(), "asynq:{*}:t:*").Val(); len(keys) > 0 {
		t.Error("jobs are in Redis:", len(keys))
	}
	if n := count(t, a, "lastcall_jobs WHERE type = 'unknown' AND delivery > 0"); n > 0 {
		t.Error("jobs of an unknown type were claimed:", n)
	}
}

func TestLongWorkOfOneKindLeavesSlotsToTheOther(t *testing.T) {
	for _, longJobs := range []bool{true, false} {
		t.Run(fmt.Sprint("long jobs: ", longJobs), func(t *testing.T) {
			cfg := servers(t)
			var long, short, most atomic.Int32
			step := make(chan struct{})
			a := apptest.StartOn(t, cfg, handling(func(ctx context.Context, _ *app.App, _ string) error {
				if worker.Current(ctx).IsJob != longJobs {
					most.Store(max(most.Load(), long.Load()+1))
					short.Add(1)
					return nil
				}
				long.Add(1)
				defer long.Add(-1)
				select {
				case <-step:
				case <-worker.Draining(ctx):
				}
				return nil
			}))
			add := func(asJobs bool, n int) {
				if asJobs {
					addDue(a, n, "t", "default")
				} else {
					a.Queue.EnqueueMany(t.Context(), slices.Repeat([]*asynq.Task{asynq.NewTask("t", nil)}, n))
				}
			}
			add(longJobs, 100)
			apptest.Eventually(t, "long work has every slot", func() bool { return long.Load() == 10 })
			add(!longJobs, 200)

			// Long work goes on ending, as one slow round trip costs the short work its slots.
			for ended := 0; short.Load() < 200; ended++ {
				if ended == 80 {
					t.Fatal("the long work has nearly run out, and the short work has had only", short.Load())
				}
				step <- struct{}{}
				time.Sleep(500 * time.Millisecond)
			}
			if most.Load() > 10 {
				t.Error("handlers at once:", most.Load())
			}
		})
	}
}

func TestAJobThatCommitsBehindTheCursorRuns(t *testing.T) {
	a := apptest.StartOn(t, servers(t), succeeding)
	tx := a.DB.MustBegin()
	late, err := a.Jobs.SubmitTx(t.Context(), tx, "t", "")
	if err != nil {
		t.Fatal(err)
	}
	await(t, a, submit(t, a, ""), jobs.Completed)
	if err := tx.Commit(); err != nil {
		t.Fatal(err)
	}
	await(t, a, late.ID, jobs.Completed)
	addDue(a, 1, "t", "default") // and one that nothing announces
	a.WaitIdle()
}

func TestAPauseHoldsJobsAtOnce(t *testing.T) {
	cfg := servers(t)
	cfg.WorkerQueues = config.Queues{"a": 1, "b": 1, "c": 1, "low": 1}
	var l ledger
	a := apptest.StartOn(t, cfg, l.setup)
	inspector := a.Queue.Inspector()

	// Each queue is paused once. In one that has just had a job, a claim from before the pause may be under way.
	for round, queue := range []string{"a", "b", "c"} {
		if err := inspector.PauseQueue(queue); err != nil {
			t.Fatal(err)
		}
		held := submit(t, a, "", jobs.MaxAttempts(1), jobs.Queue(queue))
		await(t, a, submit(t, a, "", jobs.Queue("low")), jobs.Completed)
		a.WaitIdle()
		if job := await(t, a, held, jobs.Pending); len(l.all()) != 2*round+1 || job.Attempts != 0 || job.StartedAt != nil {
			t.Fatalf("%+v after %v", job, l.all())
		}
		if err := inspector.UnpauseQueue(queue); err != nil {
			t.Fatal(err)
		}
		await(t, a, held, jobs.Completed)
	}
}

func TestAStockServerOnTheSameQueuesStallsNoJob(t *testing.T) {
	a := apptest.StartOn(t, servers(t), succeeding)
	stock := asynq.NewServerFromRedisClient(a.Redis, asynq.Config{TaskCheckInterval: time.Millisecond, LogLevel: asynq.ErrorLevel})
	err := stock.Start(asynq.HandlerFunc(func(_ context.Context, task *asynq.Task) error {
		t.Error("it was given", task.Type())
		return nil
	}))
	if err != nil {
		t.Fatal(err)
	}
	defer stock.Shutdown()
	for range 50 {
		submit(t, a, "")
	}
	a.WaitIdle()
	if n := strings.Count(a.Log(), "task completed"); n != 50 {
		t.Error("completed:", n)
	}
}

func TestLargeJobsInOneQueueStarveNoOther(t *testing.T) {
	cfg := servers(t)
	var l ledger
	a := apptest.StartOn(t, only(cfg, "api"), l.setup)
	addDue(a, 100, "t", "critical")
	a.DB.MustExec("UPDATE lastcall_jobs SET payload_bytes = 5000000") // each uses up a claim's room
	addDue(a, 5, "t", "low")
	apptest.StartOn(t, only(cfg, "worker"), l.setup).WaitIdle()
	if slices.ContainsFunc(l.all()[60:], func(run worker.Run) bool { return run.Queue == "low" }) {
		t.Error("the light queue came last:", l.all())
	}
}
