// Dbosworker works off a partitioned queue of DBOS, two at a time in each partition.
// It logs one JSON line for a workflow, as lastcall does for a job.
package main

import (
	"context"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"github.com/dbos-inc/dbos-transact-golang/dbos"

	"github.com/lastcall/lastcall/test/baseline/dbosside"
)

func main() {
	slog.SetDefault(slog.New(slog.NewJSONHandler(os.Stdout, nil)))
	running, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	slots, err := strconv.Atoi(os.Getenv("WORKER_CONCURRENCY"))
	check(err)
	ctx, err := dbosside.Open(os.Getenv("DATABASE_URL"))
	check(err)

	dbos.RegisterWorkflow(ctx, ping, dbos.WithWorkflowName(dbosside.Workflow))
	_, err = dbos.RegisterQueue(ctx, dbosside.Queue, dbos.WithPartitionConcurrency(2), dbos.WithWorkerConcurrency(slots),
		dbos.WithQueueBasePollingInterval(time.Millisecond)) // its default is a second
	check(err)
	check(dbos.Launch(ctx))
	slog.Info("ready")
	<-running.Done()
	check(dbos.Shutdown(ctx, 10*time.Second))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

type payload struct {
	Message string `json:"message"`
}

func ping(ctx dbos.Context, _ payload) (struct{}, error) {
	began := time.Now()
	id, err := dbos.GetWorkflowID(ctx)
	slog.Info("task completed", "duration", time.Since(began), "task_type", "worker:ping", "task_id", id)
	return struct{}{}, err
}
