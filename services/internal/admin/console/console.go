// Package console is the pages for operators. Each has a Go file that reads what it
// shows, and a template of the same name. They work without the script, which
// keeps them up to date and keeps a click from going astray.
package console

import (
	"context"
	"log/slog"
	"net/http"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/lastcall/lastcall/infra/queue"
	"github.com/lastcall/lastcall/services/internal/backlog"
	"github.com/lastcall/lastcall/services/internal/history"
	"github.com/lastcall/lastcall/services/internal/jobstore"
	"github.com/lastcall/lastcall/services/internal/probes"
	"github.com/lastcall/lastcall/services/internal/ticker"
	"github.com/lastcall/lastcall/supervisor"
)

const (
	pageSize        = 50
	shortestTimeout = 3 * time.Second // HEALTH_CHECK_TIMEOUT may be set for a ping
)

// Sources is where the console looks.
type Sources struct {
	Name, Version string // of the program
	Tree          func() []supervisor.Status
	Probes        *probes.Probes
	History       history.Reader
	Schedules     *ticker.Ticker
	Queue         *queue.Client
	Jobs          *jobstore.Store
	Backlog       *backlog.Reader
	Actions       *backlog.Actions
	Timeout       time.Duration // for each look at a server
}

// A Console serves the pages, their assets and their actions. It has no guard of its own.
type Console struct {
	Sources
	log      *slog.Logger
	readings readings
	stop     context.CancelFunc
	pages    *http.ServeMux // these change nothing
	all      *http.ServeMux

	// The history shares a small pool with the worker's claims. Jobs have permits of their own.
	historyTurn *semaphore.Weighted
}

// New returns a console, which the caller must close.
func New(sources Sources, log *slog.Logger) *Console {
	sources.Timeout = max(sources.Timeout, shortestTimeout)
	ctx, stop := context.WithCancel(context.Background())
	c := &Console{
		Sources: sources, log: log, stop: stop, pages: http.NewServeMux(), all: http.NewServeMux(),
		readings:    readings{ctx: ctx, timeout: sources.Timeout, byKey: map[string]*sharedReading{}},
		historyTurn: semaphore.NewWeighted(1),
	}
	for path, show := range c.pageRoutes() {
		c.pages.Handle("GET "+path, c.showing(show))
	}
	for name, act := range c.actionRoutes() {
		c.all.Handle("POST /actions/"+name, c.acting(name, act))
	}
	c.all.Handle("GET /assets/{name}", http.FileServerFS(assets))
	c.all.Handle("/", c.pages)
	return c
}

func (c *Console) pageRoutes() map[string]func(*look) page {
	return map[string]func(*look) page{
		"/{$}":           c.overview,
		"/jobs":          c.jobs,
		"/jobs/{id}":     c.job,
		"/failures":      c.failures,
		"/tasks":         c.tasks,
		"/task":          c.task,
		"/task-failures": c.taskFailures,
		"/bulk/{id}":     c.bulk,
		"/find":          c.find,
		"/schedules":     c.schedules,
		"/instances":     c.instances,
		"/shutdowns":     c.shutdowns,
	}
}

func (c *Console) actionRoutes() map[string]action {
	return map[string]action{
		"pause":        c.pause,
		"resume":       c.resume,
		"retry-job":    c.actOnJob(jobstore.VerbRetry, "Retried"),
		"cancel-job":   c.actOnJob(jobstore.VerbCancel, "Cancelled"),
		"retry-task":   c.retryTask,
		"delete-task":  c.deleteTask,
		"run-schedule": c.runSchedule,
		"select-jobs":  c.selectJobs,
		"select-tasks": c.selectTasks,
		"confirm":      c.confirm,
		"stop":         c.stopBulk,
	}
}

func (c *Console) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	c.all.ServeHTTP(w, r)
}

// IsPage reports whether r only asks to see a page.
func (c *Console) IsPage(r *http.Request) bool {
	_, pattern := c.pages.Handler(r)
	return pattern != ""
}

// Close ends the readings that are under way.
func (c *Console) Close() { c.stop() }
