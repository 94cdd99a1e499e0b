package admin

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"html/template"
	"net/http"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/hibiken/asynq"

	"github.com/lastcall/lastcall/services/internal/backlog"
	"github.com/lastcall/lastcall/services/internal/history"
	"github.com/lastcall/lastcall/services/internal/probes"
	"github.com/lastcall/lastcall/services/internal/ticker"
	"github.com/lastcall/lastcall/services/jobs"
	"github.com/lastcall/lastcall/supervisor"
)

// rows is the length of each list that could be long.
const rows = 10

var (
	//go:embed assets
	assets embed.FS

	//go:embed dashboard.html
	pageSource string

	page = sync.OnceValue(func() *template.Template {
		return template.Must(template.New("").Funcs(template.FuncMap{
			"join":    strings.Join,
			"base":    path.Base,
			"depth":   func(path string) int { return strings.Count(path, "/") },
			"since":   func(t time.Time) string { return brief(time.Since(t)) },
			"until":   func(t time.Time) string { return brief(time.Until(t)) },
			"seconds": func(s float64) string { return brief(time.Duration(s * float64(time.Second))) },
			"brief":   brief,
			"clip":    func(text any) string { return strings.ToValidUTF8(fmt.Sprintf("%.300s", text), "\uFFFD") },
		}).Parse(pageSource))
	})
)

func brief(d time.Duration) string {
	switch {
	case d < time.Second:
		return max(d, 0).Round(time.Millisecond).String()
	case d < 10*time.Second:
		return d.Round(100 * time.Millisecond).String()
	case d < time.Hour:
		return d.Round(time.Second).String()
	case d < 48*time.Hour:
		return strings.TrimSuffix(d.Round(time.Minute).String(), "0s")
	}
	return fmt.Sprintf("%dd", d/(24*time.Hour))
}

// A view is all that the dashboard shows. A server that is away leaves its
// parts empty.
type view struct {
	Name, Version string
	Tree          []supervisor.Status
	Schedules     []ticker.Upcoming // the declared ones, then the first of the stored
	Checks        []probes.Result

	RedisErr error
	Backlog  backlog.Backlog
	Archived []*asynq.TaskInfo

	DatabaseErr    error
	Running, Ended []history.Instance
	Failed         []jobs.Job

	StoredErr error
	Stored    ticker.Overview
}

func (s *Server) look(ctx context.Context) view {
	ctx, cancel := context.WithTimeout(ctx, s.Timeout)
	defer cancel()
	v := view{Name: s.Name, Version: s.Version, Tree: s.Tree(), Schedules: s.Schedules.Declared()}
	var all sync.WaitGroup
	all.Go(func() {
		v.Archived, v.RedisErr = s.Queue.LastArchived(ctx, rows)
	})
	all.Go(func() { v.Stored, v.StoredErr = s.Schedules.Overview(ctx, rows) })
	all.Go(func() { v.Checks = s.Metrics.runChecks() })
	all.Go(func() { v.Backlog = s.Backlog.Read(ctx) })
	if v.Running, v.Ended, v.DatabaseErr = history.Recent(ctx, s.DB, rows); v.DatabaseErr == nil {
		v.Failed, v.DatabaseErr = s.Jobs.List(ctx, jobs.Filter{Status: jobs.Failed, Limit: rows})
	}
	all.Wait()
	v.Schedules = append(v.Schedules, v.Stored.Soonest...)
	return v
}

func (s *Server) serveDashboard(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", "default-src 'self'; img-src data:; frame-ancestors 'none'; form-action 'self'")
	w.Header().Set("Cache-Control", "no-store")
	if err := page().Execute(w, s.look(r.Context())); err != nil {
		s.Log.Debug("the dashboard was not delivered", "error", err)
	}
}

// serveAction does what one of the dashboard's buttons says.
func (s *Server) serveAction(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), s.Timeout)
	defer cancel()
	action, name, id := r.PathValue("action"), r.URL.Query().Get("queue"), r.URL.Query().Get("id")
	var err error
	switch inspector := s.Queue.Inspector(); action {
	case "pause":
		err = inspector.PauseQueue(name)
	case "resume":
		err = inspector.UnpauseQueue(name)
	case "retry-task":
		err = inspector.RunTask(name, id)
	case "delete-task":
		err = inspector.DeleteTask(name, id)
	case "retry-job":
		_, err = s.Jobs.Retry(ctx, id)
	case "cancel-job":
		_, err = s.Jobs.Cancel(ctx, id)
	default:
		err = errors.New("no such action")
	}
	if err != nil {
		http.Error(w, "That did not work: "+err.Error(), http.StatusConflict)
		return
	}
	s.Log.Info("admin action", "action", action, "queue", name, "id", id)
	http.Redirect(w, r, "/", http.StatusSeeOther)
}
