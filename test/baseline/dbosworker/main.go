// Dbosworker works off the queue of DBOS that QUEUE names: the one for steps, or a partitioned
// one, two at a time in each partition. It logs one JSON line for a workflow, as lastcall does for a job.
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
	dbos.RegisterWorkflow(ctx, fiveSteps, dbos.WithWorkflowName(dbosside.StepsWorkflow))
	queue := os.Getenv("QUEUE")
	options := []dbos.QueueOption{
		dbos.WithWorkerConcurrency(slots),
		dbos.WithQueueBasePollingInterval(time.Millisecond), // its default is a second
	}
	if queue == dbosside.Queue {
		options = append(options, dbos.WithPartitionConcurrency(2))
	}
	_, err = dbos.RegisterQueue(ctx, queue, options...)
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
	return struct{}{}, logCompletion(ctx, time.Now())
}

func fiveSteps(ctx dbos.Context, _ payload) (struct{}, error) {
	began := time.Now()
	for i, name := range []string{"a", "b", "c", "d", "e"} {
		step := func(context.Context) (int, error) { return i, nil }
		if _, err := dbos.RunAsStep(ctx, step, dbos.WithStepName(name)); err != nil {
			return struct{}{}, err
		}
	}
	return struct{}{}, logCompletion(ctx, began)
}

func logCompletion(ctx dbos.Context, began time.Time) error {
	id, err := dbos.GetWorkflowID(ctx)
	slog.Info("task completed", "duration", time.Since(began), "task_type", "worker:ping", "task_id", id)
	return err
}
