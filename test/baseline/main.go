// Baseline is what lastcall is compared with. SERVICES is api, for plain
// net/http and an asynq client, worker, for a default asynq server, or river.
// Each logs one JSON line for a request or a task, as lastcall does.
package main

import (
	"context"
	"encoding/json"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"github.com/hibiken/asynq"
	"github.com/riverqueue/river"

	"github.com/lastcall/lastcall/infra/config"
	"github.com/lastcall/lastcall/test/baseline/riverside"
	"github.com/lastcall/lastcall/test/drill/ledger"
)

func main() {
	slog.SetDefault(slog.New(slog.NewJSONHandler(os.Stdout, nil)))
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	cfg := config.Defaults()
	check(config.Read(&cfg))
	map[string]func(context.Context, config.Config){"api": serve, "worker": work, "river": workRiver}[cfg.Services[0]](ctx, cfg)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func serve(ctx context.Context, cfg config.Config) {
	client := asynq.NewClient(asynq.RedisClientOpt{Addr: cfg.RedisAddr})
	defer client.Close()
	http.HandleFunc("POST /task", func(w http.ResponseWriter, r *http.Request) {
		if _, err := client.EnqueueContext(r.Context(), ledger.Task(r)); err != nil {
			http.Error(w, "unavailable", http.StatusServiceUnavailable)
		}
	})
	http.HandleFunc("POST /worker/ping", func(w http.ResponseWriter, r *http.Request) {
		began := time.Now()
		var body riverside.Ping
		if err := json.NewDecoder(r.Body).Decode(&body); err != nil {
			http.Error(w, "bad body", http.StatusBadRequest)
			return
		}
		payload, _ := json.Marshal(body)
		info, err := client.EnqueueContext(r.Context(), asynq.NewTask("worker:ping", payload))
		if err != nil {
			http.Error(w, "unavailable", http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusAccepted)
		_ = json.NewEncoder(w).Encode(struct {
			Success  bool      `json:"success"`
			TaskID   string    `json:"task_id"`
			TaskType string    `json:"task_type"`
			QueuedAt time.Time `json:"queued_at"`
			Message  string    `json:"message"`
		}{true, info.ID, info.Type, began, body.Message})
		slog.Info("request", "method", r.Method, "path", r.URL.Path, "status", http.StatusAccepted, "duration", time.Since(began))
	})
	inspector := asynq.NewInspector(asynq.RedisClientOpt{Addr: cfg.RedisAddr})
	http.HandleFunc("GET /worker/status", func(w http.ResponseWriter, _ *http.Request) {
		var infos []*asynq.QueueInfo
		names, _ := inspector.Queues()
		for _, name := range names {
			info, _ := inspector.GetQueueInfo(name)
			infos = append(infos, info)
		}
		_ = json.NewEncoder(w).Encode(infos)
	})

	socket, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(cfg.Port))
	check(err)
	server := &http.Server{}
	go server.Serve(socket) //nolint:errcheck // Shutdown ends it
	slog.Info("ready")
	<-ctx.Done()
	check(server.Shutdown(context.Background()))
}

func work(ctx context.Context, cfg config.Config) {
	mux := asynq.NewServeMux()
	mux.HandleFunc(ledger.Type, ledger.Handle)
	mux.HandleFunc("worker:ping", func(ctx context.Context, task *asynq.Task) error {
		began := time.Now()
		var p riverside.Ping
		if err := json.Unmarshal(task.Payload(), &p); err != nil {
			return err
		}
		id, _ := asynq.GetTaskID(ctx)
		return ping(began, id, p)
	})
	server := asynq.NewServer(asynq.RedisClientOpt{Addr: cfg.RedisAddr}, asynq.Config{Concurrency: cfg.WorkerConcurrency, Queues: cfg.WorkerQueues})
	check(server.Start(mux))
	slog.Info("ready")
	<-ctx.Done()
	server.Shutdown()
}

func workRiver(ctx context.Context, cfg config.Config) {
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(_ context.Context, job *river.Job[riverside.Ping]) error {
		return ping(time.Now(), strconv.FormatInt(job.ID, 10), job.Args)
	}))
	client, _, err := riverside.Open(cfg.DatabaseURL, &river.Config{
		Workers: workers, Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: cfg.WorkerConcurrency}},
	})
	check(err)
	check(client.Start(context.Background()))
	slog.Info("ready")
	<-ctx.Done()
	check(client.Stop(context.Background()))
}

func ping(began time.Time, id string, p riverside.Ping) error {
	if p.Duration != "" {
		d, _ := time.ParseDuration(p.Duration)
		time.Sleep(d)
	}
	slog.Info("task completed", "duration", time.Since(began), "task_type", "worker:ping", "task_id", id)
	return nil
}
