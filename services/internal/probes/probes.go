// Package probes answers the questions of launchers, load balancers and operators.
package probes

import (
	"context"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/lastcall/lastcall/services/api"
	"github.com/lastcall/lastcall/services/internal/backlog"
)

// Probes are the handlers. Callers that ask at the same time share one check.
type Probes struct {
	Ready           func() bool
	Database, Redis func(context.Context) error
	Backlog         *backlog.Reader
	Timeout         time.Duration

	checks singleflight.Group
}

// Livez says that the process serves HTTP. It touches no dependency.
func (p *Probes) Livez(w http.ResponseWriter, _ *http.Request) {
	api.JSON(w, http.StatusOK, map[string]string{"status": "alive"})
}

// Readyz says whether the process wants traffic.
func (p *Probes) Readyz(w http.ResponseWriter, _ *http.Request) {
	if !p.Ready() {
		api.Error(w, http.StatusServiceUnavailable, "not ready")
		return
	}
	api.JSON(w, http.StatusOK, map[string]string{"status": "ready"})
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
		api.JSON(w, http.StatusOK, body)
	} else {
		api.JSON(w, http.StatusServiceUnavailable, body)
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
	all, ok := shared(p, "backlog", func(ctx context.Context) (backlog.Backlog, error) {
		ctx, cancel := context.WithTimeout(ctx, p.Timeout*3/4) // so that a frozen Postgres leaves the tasks' part
		defer cancel()
		all := p.Backlog.Read(ctx)
		return all, all.RedisErr
	})
	body := struct {
		Scheduler string                   `json:"scheduler"`
		Queues    []string                 `json:"queues"`
		Counts    map[string]backlog.Queue `json:"counts"`
		Workers   int                      `json:"workers"`
		Error     string                   `json:"error,omitempty"`
	}{"connected", []string{}, map[string]backlog.Queue{}, all.Workers, ""}
	for _, q := range all.Queues {
		body.Queues = append(body.Queues, q.Name)
		body.Counts[q.Name] = q
	}
	if !ok {
		body.Scheduler, body.Error = "disconnected", "the queue is unavailable"
		w.Header().Set("Retry-After", "1")
		api.JSON(w, http.StatusServiceUnavailable, body)
		return
	}
	api.JSON(w, http.StatusOK, body)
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
