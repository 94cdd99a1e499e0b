// Package probes answers the questions of launchers, load balancers and operators.
package probes

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/lastcall/lastcall/services/api"
	"github.com/lastcall/lastcall/services/internal/backlog"
)

// Probes are the handlers. Callers that ask at the same time share one check.
type Probes struct {
	Ready   func() bool
	Servers []*Check // database and redis
	Checks  []*Check // the program's
	Backlog *backlog.Reader
	Timeout time.Duration

	backlog flight[backlog.Backlog]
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

// RunChecks runs the program's checks.
func (p *Probes) RunChecks() []Result { return Run(p.Checks, p.Timeout) }

// Health is the answer of /health.
type Health struct {
	Status   map[string]string `json:"status"`
	Checked  time.Time         `json:"checked"`
	Duration int64             `json:"duration"`
}

// Health runs the checks of the two servers and of the program side by side.
func (p *Probes) Health(w http.ResponseWriter, _ *http.Request) {
	began := time.Now()
	status, allUp := states(Run(slices.Concat(p.Servers, p.Checks), p.Timeout))
	body := Health{status, began.UTC(), time.Since(began).Milliseconds()}
	if allUp {
		api.JSON(w, http.StatusOK, body)
	} else {
		api.JSON(w, http.StatusServiceUnavailable, body)
	}
}

// WorkerStatus shows the queues and the number of live workers.
func (p *Probes) WorkerStatus(w http.ResponseWriter, _ *http.Request) {
	all, err := p.backlog.do(p.Timeout, func(ctx context.Context) (backlog.Backlog, error) {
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
	if err != nil {
		body.Scheduler, body.Error = "disconnected", "the queue is unavailable"
		w.Header().Set("Retry-After", "1")
		api.JSON(w, http.StatusServiceUnavailable, body)
		return
	}
	api.JSON(w, http.StatusOK, body)
}
