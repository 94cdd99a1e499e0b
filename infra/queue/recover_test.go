package queue_test

import (
	"context"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/lastcall/lastcall/infra/queue"
	"github.com/lastcall/lastcall/services/apptest"
)

func TestAFetchThatArrivesAfterItsInstanceWasRecoveredGetsNothing(t *testing.T) {
	rdb := connect(t)
	ctx := t.Context()
	queue.NewClient(rdb).EnqueueMany(ctx, []*asynq.Task{asynq.NewTask("t", nil)})
	if err := queue.Recover(ctx, rdb, "live", slog.New(slog.DiscardHandler)); err != nil {
		t.Fatal(err)
	}
	calls := func() int {
		var n int
		_, _ = fmt.Sscanf(rdb.InfoMap(ctx, "commandstats").Item("Commandstats", "cmdstat_evalsha"), "calls=%d", &n)
		return n
	}
	serve(t, rdb, func(context.Context, *asynq.Task) error { return nil })
	apptest.Eventually(t, "it has asked for tasks", func() bool {
		return calls() > 10 || rdb.LLen(ctx, "asynq:{default}:pending").Val() == 0
	})
	if pending := rdb.LLen(ctx, "asynq:{default}:pending").Val(); pending != 1 {
		t.Error("the task was fetched")
	}
}

func TestAnInstanceIsRecoveredOnAFullRedis(t *testing.T) {
	rdb := connect(t)
	ctx := t.Context()
	orphan(t, rdb, "id", time.Now().Add(time.Hour), 0)
	rdb.HSet(ctx, "asynq:{default}:t:id", "owner", "dead/token")
	rdb.ConfigSet(ctx, "maxmemory", "1")
	err := queue.Recover(ctx, rdb, "dead", slog.New(slog.DiscardHandler))
	if pending := rdb.LLen(ctx, "asynq:{default}:pending").Val(); err != nil || pending != 1 {
		t.Error(pending, err)
	}
}
