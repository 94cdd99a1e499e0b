package queue_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/lastcall/lastcall/infra/queue"
	"github.com/lastcall/lastcall/infra/slots"
	"github.com/lastcall/lastcall/services/apptest"
)

// serve runs an asynq server of two slots on a broker.
func serve(t *testing.T, rdb *redis.Client, handle asynq.HandlerFunc) {
	t.Helper()
	serveWith(t, rdb, 2, handle)
}

func serveWith(t *testing.T, rdb *redis.Client, concurrency int, handle asynq.HandlerFunc) {
	t.Helper()
	queues, own := map[string]int{"default": 1}, redis.NewClient(&redis.Options{Network: "unix", Addr: rdb.Options().Addr})
	share := slots.NewPool(concurrency, nil).NewSource()
	broker := queue.NewBroker(own, "live", queues, concurrency, share, slog.New(slog.DiscardHandler))
	server := asynq.NewServerFromRedisClient(broker, asynq.Config{
		Concurrency: concurrency, Queues: queues, LogLevel: asynq.FatalLevel,
	})
	ctx, stop := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() { broker.Run(ctx); close(done) }()
	if err := server.Start(handle); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		<-broker.Stop()
		server.Shutdown()
		stop()
		own.Close()
		<-done
	})
}

// orphan makes a task active with no owner. A zero lease is none.
func orphan(t *testing.T, rdb *redis.Client, id string, lease time.Time, crashes int) {
	t.Helper()
	ctx := t.Context()
	if _, err := queue.NewClient(rdb).Enqueue(ctx, "t", nil, asynq.TaskID(id), asynq.MaxRetry(0)); err != nil {
		t.Fatal(err)
	}
	rdb.LMove(ctx, "asynq:{default}:pending", "asynq:{default}:active", "RIGHT", "LEFT")
	rdb.HSet(ctx, "asynq:{default}:t:"+id, "state", "active", "crashes", crashes)
	if !lease.IsZero() {
		rdb.ZAdd(ctx, "asynq:{default}:lease", redis.Z{Member: id, Score: float64(lease.Unix())})
	}
}

func TestEveryActiveTaskWithoutAnOwnerIsRecovered(t *testing.T) {
	rdb := connect(t)
	expired := time.Now().Add(-time.Minute)
	orphan(t, rdb, "expired", expired, 0)
	orphan(t, rdb, "suspect", expired, 3)
	orphan(t, rdb, "killer", expired, 4)
	orphan(t, rdb, "no lease", time.Time{}, 0)
	orphan(t, rdb, "endless lease", time.Now().Add(time.Hour), 0)
	rdb.LPush(t.Context(), "asynq:{default}:active", "no task")
	rdb.LPush(t.Context(), "asynq:{default}:pending", "no task either")

	ran := make(chan string, 10)
	serve(t, rdb, func(ctx context.Context, _ *asynq.Task) error {
		id, _ := asynq.GetTaskID(ctx)
		if retried, _ := asynq.GetRetryCount(ctx); retried != 0 || id == "killer" {
			t.Errorf("%s ran, with %d attempts spent", id, retried)
		}
		ran <- id
		return nil
	})
	for _, want := range []string{"expired", "suspect"} {
		if id := <-ran; id != "expired" && id != "suspect" {
			t.Errorf("%s ran before %s, and before its lease could end", id, want)
		}
	}
	inspector := queue.NewClient(rdb).Inspector()
	killer, err := inspector.GetTaskInfo("default", "killer")
	if err != nil || killer.State != asynq.TaskStateArchived || !strings.Contains(killer.LastErr, "died 5 times") || time.Since(killer.LastFailedAt) > time.Hour {
		t.Errorf("%+v, %v", killer, err)
	}

	// The others now have leases that end within the bound. Let them.
	for _, lease := range rdb.ZRangeWithScores(t.Context(), "asynq:{default}:lease", 0, -1).Val() {
		if left := time.Until(time.Unix(int64(lease.Score), 0)); left > 31*time.Second {
			t.Errorf("%s is leased for %v", lease.Member, left)
		}
		rdb.ZAddXX(t.Context(), "asynq:{default}:lease", redis.Z{Member: lease.Member, Score: 1})
	}
	apptest.Eventually(t, "only the killer is left", func() bool {
		q, err := inspector.GetQueueInfo("default")
		return err == nil && q.Size == 1 && len(ran) == 2
	})
}

func TestAVerdictOnATaskThatWentElsewhereIsIgnored(t *testing.T) {
	for name, verdict := range map[string]error{"success": nil, "failure": errors.New("late")} {
		t.Run(name, func(t *testing.T) {
			rdb := connect(t)
			client := queue.NewClient(rdb)
			ran := make(chan struct{})
			serve(t, rdb, func(ctx context.Context, task *asynq.Task) error {
				if task.Type() == "next" {
					return nil
				}
				defer close(ran)
				rdb.HSet(ctx, "asynq:{default}:t:id", "owner", "another worker")
				return verdict
			})
			client.EnqueueMany(t.Context(), []*asynq.Task{asynq.NewTask("t", nil, asynq.TaskID("id"))})
			<-ran
			for i := range 3 { // each of these follows that verdict to Redis
				client.EnqueueMany(t.Context(), []*asynq.Task{asynq.NewTask("next", nil)})
				apptest.Eventually(t, "the next is done", func() bool {
					n, _ := rdb.Get(t.Context(), "asynq:{default}:processed").Int()
					return n > i
				})
			}
			if task, err := client.Inspector().GetTaskInfo("default", "id"); err != nil || task.State != asynq.TaskStateActive {
				t.Errorf("%+v, %v", task, err)
			}
		})
	}
}

func TestOnlyFinishedTasksLeaveTheActiveList(t *testing.T) {
	const tasks, slowEvery = 600, 50
	rdb := connect(t)
	var all []*asynq.Task
	var slow []string // the newest first, as in the list
	for i := range tasks {
		id, kind := strconv.Itoa(i), "quick"
		if i%slowEvery == 0 {
			kind = "slow"
			slow = slices.Insert(slow, 0, id)
		}
		all = append(all, asynq.NewTask(kind, nil, asynq.TaskID(id)))
	}
	queue.NewClient(rdb).EnqueueMany(t.Context(), all)
	serveWith(t, rdb, 40, func(_ context.Context, task *asynq.Task) error {
		if task.Type() == "slow" {
			<-t.Context().Done()
		}
		return nil
	})
	apptest.Eventually(t, "the quick ones are done", func() bool {
		n, _ := rdb.Get(t.Context(), "asynq:{default}:processed").Int()
		return n == tasks-len(slow)
	})
	if active := rdb.LRange(t.Context(), "asynq:{default}:active", 0, -1).Val(); !slices.Equal(active, slow) {
		t.Errorf("active: %v, want %v", active, slow)
	}
}

func TestLeasesAreExtendedOnAFullRedis(t *testing.T) {
	rdb := connect(t)
	ctx, leases := t.Context(), "asynq:{default}:lease"
	rdb.ZAdd(ctx, leases, redis.Z{Member: "running", Score: 1})
	rdb.ConfigSet(ctx, "maxmemory", "1")
	broker := queue.NewBroker(rdb, "live", map[string]int{"default": 1}, 1, slots.NewPool(1, nil).NewSource(), slog.New(slog.DiscardHandler))
	err := broker.ZAddXX(ctx, leases, redis.Z{Member: "gone", Score: 2e9}, redis.Z{Member: "running", Score: 2e9}).Err()
	got := rdb.ZRangeWithScores(ctx, leases, 0, -1).Val()
	if err != nil || len(got) != 1 || got[0].Score != 2e9 {
		t.Error(got, err)
	}
}

func TestTheWaitOfATaskFromTheArchiveBeginsAnew(t *testing.T) {
	rdb := connect(t)
	client, ctx := queue.NewClient(rdb), t.Context()
	inspector := client.Inspector()
	client.EnqueueMany(ctx, []*asynq.Task{asynq.NewTask("t", nil, asynq.TaskID("id"), asynq.MaxRetry(0))})
	rdb.HSet(ctx, "asynq:{default}:t:id", "pending_since", time.Now().Add(-time.Hour).UnixNano())
	serve(t, rdb, func(context.Context, *asynq.Task) error {
		return errors.Join(errors.New("failed"), inspector.PauseQueue("default"))
	})
	apptest.Eventually(t, "it is archived", func() bool { return rdb.ZCard(ctx, "asynq:{default}:archived").Val() == 1 })
	if err := inspector.RunTask("default", "id"); err != nil {
		t.Fatal(err)
	}
	apptest.Eventually(t, "its wait is counted", func() bool {
		stats, err := client.Stats(ctx)
		if err != nil || stats.Queues[0].OldestSeconds > 600 {
			t.Fatal(stats, err)
		}
		return stats.Queues[0].OldestSeconds > 0
	})
}
