package api

import (
	"context"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/lastcall/lastcall/infra/queue"
)

// Probes answers the questions of launchers, load balancers and operators.
// Callers that ask at the same time share one check.
type Probes struct {
	Ready           func() bool
	Database, Redis func(context.Context) error
	Queue           *queue.Client
	Timeout         time.Duration

	checks singleflight.Group
}

// Livez says that the process serves HTTP. It touches no dependency.
func (p *Probes) Livez(w http.ResponseWriter, _ *http.Request) {
	JSON(w, http.StatusOK, map[string]string{"status": "alive"})
}

// Readyz says whether the process wants traffic.
func (p *Probes) Readyz(w http.ResponseWriter, _ *http.Request) {
	if !p.Ready() {
		Error(w, http.StatusServiceUnavailable, "not ready")
		return
	}
	JSON(w, http.StatusOK, map[string]string{"status": "ready"})
}

// Health checks the two servers side by side.
func (p *Probes) Health(w http.ResponseWriter, _ *http.Request) {
	var body struct {
		Status struct {
			Database string `json:"database"`
			Redis    string `json:"redis"`
		} `json:"status"`
		Checked  time.Time `json:"checked"`
		Duration int64     `json:"duration"`
	}
	began := time.Now()
	var both sync.WaitGroup
	both.Go(func() { body.Status.Redis = p.check("redis", p.Redis) })
	body.Status.Database = p.check("database", p.Database)
	both.Wait()
	body.Checked, body.Duration = began.UTC(), time.Since(began).Milliseconds()
	if body.Status.Database == "up" && body.Status.Redis == "up" {
		JSON(w, http.StatusOK, body)
	} else {
		JSON(w, http.StatusServiceUnavailable, body)
	}
}

func (p *Probes) check(name string, ping func(context.Context) error) string {
	if _, ok := shared(p, name, func(ctx context.Context) (struct{}, error) { return struct{}{}, ping(ctx) }); ok {
		return "up"
	}
	return "down"
}

// WorkerStatus shows the queues and the number of live workers.
func (p *Probes) WorkerStatus(w http.ResponseWriter, _ *http.Request) {
	stats, ok := shared(p, "stats", p.Queue.Stats)
	body := struct {
		Scheduler string                  `json:"scheduler"`
		Queues    []string                `json:"queues"`
		Counts    map[string]queue.Counts `json:"counts"`
		Workers   int                     `json:"workers"`
		Error     string                  `json:"error,omitempty"`
	}{"connected", []string{}, map[string]queue.Counts{}, stats.Workers, ""}
	for _, q := range stats.Queues {
		body.Queues, body.Counts[q.Name] = append(body.Queues, q.Name), q
	}
	if !ok {
		body.Scheduler, body.Error = "disconnected", "the queue is unavailable"
		w.Header().Set("Retry-After", "1")
		JSON(w, http.StatusServiceUnavailable, body)
		return
	}
	JSON(w, http.StatusOK, body)
}

// shared gives up just short of the timeout, so that the answer is within it.
func shared[T any](p *Probes, name string, call func(context.Context) (T, error)) (value T, ok bool) {
	limit := p.Timeout - p.Timeout/20
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case result := <-p.checks.DoChan(name, func() (any, error) {
		ctx, cancel := context.WithTimeout(context.Background(), limit)
		defer cancel()
		return call(ctx)
	}):
		value, _ = result.Val.(T)
		return value, result.Err == nil
	case <-timer.C:
		return value, false
	}
}
