package queue_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"github.com/lastcall/lastcall/infra/logging"
	"github.com/lastcall/lastcall/infra/queue"
	"github.com/lastcall/lastcall/services/apptest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func connect(t *testing.T) *redis.Client {
	t.Helper()
	t.Parallel()
	options, err := redis.ParseURL(apptest.Servers(t).RedisURL)
	if err != nil {
		t.Fatal(err)
	}
	rdb := redis.NewClient(options)
	t.Cleanup(func() { rdb.Close() })
	return rdb
}

func TestTasksAreStoredAsAsynqStoresThem(t *testing.T) {
	rdb := connect(t)
	ours, stock := queue.NewClient(rdb), asynq.NewClientFromRedisClient(rdb)
	later := asynq.ProcessAt(time.Now().Add(time.Hour))
	for i, opts := range [][]asynq.Option{
		{}, {later}, {asynq.Unique(time.Hour)}, {later, asynq.Unique(time.Hour)},
		{asynq.Queue("q"), asynq.MaxRetry(2), asynq.Timeout(time.Minute), asynq.Retention(time.Hour)},
	} {
		var seen [2]string
		for side, enqueue := range []func(context.Context, *asynq.Task, ...asynq.Option) (*asynq.TaskInfo, error){ours.EnqueueContext, stock.EnqueueContext} {
			if side == 1 {
				stock = asynq.NewClientFromRedisClient(rdb) // it remembers which queues it has announced
				enqueue = stock.EnqueueContext
			}
			rdb.FlushAll(t.Context())
			task := asynq.NewTaskWithHeaders("t", []byte("\x00\xff"), map[string]string{"h": "v"}, opts...)
			info, err := enqueue(t.Context(), task, asynq.TaskID("id"))
			if err != nil {
				t.Fatal(err)
			}
			stored, err := ours.Inspector().GetTaskInfo(info.Queue, "id")
			if err != nil {
				t.Fatal(i, side, err)
			}
			stored.NextProcessAt = stored.NextProcessAt.Truncate(24 * time.Hour)
			_, again := enqueue(t.Context(), task, asynq.TaskID("id"))
			_, other := enqueue(t.Context(), task)
			seen[side] = fmt.Sprintf("%+v; again: %v; with another ID: %v; keys: %d", stored, again, other, len(rdb.Keys(t.Context(), "asynq:*").Val()))
		}
		if seen[0] != seen[1] {
			t.Errorf("case %d\nours:  %s\nstock: %s", i, seen[0], seen[1])
		}
	}
}

func TestEnqueueManyHasAResultForEach(t *testing.T) {
	client := queue.NewClient(connect(t))
	tasks := make([]*asynq.Task, 5000)
	for i := range tasks {
		tasks[i] = asynq.NewTask("t", nil, asynq.TaskID(fmt.Sprint(i)))
	}
	tasks[7], tasks[8], tasks[9] = tasks[6], asynq.NewTask(" ", nil), asynq.NewTask("t", make([]byte, queue.MaxPayload+1))
	results := client.EnqueueMany(t.Context(), tasks, asynq.Queue("q"))
	for i, r := range results {
		if bad := i >= 7 && i <= 9; bad != (r.Err != nil) || !bad && r.Info.ID != fmt.Sprint(i) {
			t.Fatalf("%d: %+v", i, r)
		}
	}
	stats, err := client.Stats(t.Context())
	if err != nil || stats.Queues[0].Pending != 4997 || !errors.Is(results[7].Err, asynq.ErrTaskIDConflict) || !strings.Contains(results[9].Err.Error(), "limit") {
		t.Error(stats, err, results[7:10])
	}
}

func TestATaskInheritsTagsAndKeepsAShortTimeout(t *testing.T) {
	client := queue.NewClient(connect(t))
	ctx := logging.WithTags(t.Context(), logging.Tags{RequestID: "r1", TraceParent: "outer"})
	info, err := client.EnqueueContext(ctx, asynq.NewTaskWithHeaders("t", nil, map[string]string{"traceparent": "own"}), asynq.Timeout(1500*time.Millisecond))
	if err != nil {
		t.Fatal(err)
	}
	stored, err := client.Inspector().GetTaskInfo("default", info.ID)
	if err != nil || stored.Timeout != 2*time.Second || stored.Headers["request_id"] != "r1" || stored.Headers["traceparent"] != "own" {
		t.Errorf("%+v, %v", stored, err)
	}
}

func TestAGroupIsRefused(t *testing.T) {
	rdb := connect(t)
	for _, opts := range [][]asynq.Option{{}, {asynq.ProcessIn(time.Hour)}, {asynq.Unique(time.Hour)}} {
		_, err := queue.NewClient(rdb).EnqueueContext(t.Context(), asynq.NewTask("t", nil, asynq.Group("g")), opts...)
		if err == nil || !strings.Contains(err.Error(), "asynq.Group") || rdb.DBSize(t.Context()).Val() != 0 {
			t.Error(opts, err)
		}
	}
}

func TestEnqueueManyKeepsTheOrder(t *testing.T) {
	rdb := connect(t)
	var tasks []*asynq.Task
	var ids []string
	for i := range 40 {
		id := strconv.Itoa(i)
		payload := make([]byte, i%2<<20) // a small batch would overtake the large one before it
		tasks = append(tasks, asynq.NewTask("t", payload, asynq.TaskID(id)))
		ids = append(ids, id)
	}
	queue.NewClient(rdb).EnqueueMany(t.Context(), tasks)
	pending := rdb.LRange(t.Context(), "asynq:{default}:pending", 0, -1).Val()
	slices.Reverse(pending)
	if !slices.Equal(pending, ids) {
		t.Errorf("stored in the order %v", pending)
	}
}
