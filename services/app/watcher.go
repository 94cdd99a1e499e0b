package app

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lastcall/lastcall/infra/wait"
	"github.com/lastcall/lastcall/services/internal/history"
	"github.com/lastcall/lastcall/services/internal/inflight"
	"github.com/lastcall/lastcall/supervisor"
)

const (
	progressEvery = 3 * time.Second
	closingUp     = 2 * time.Second
	exitTime      = 200 * time.Millisecond // the part of closingUp that the log may not use
)

// A watcher turns the supervisor's events into the log, readiness, the live
// tree and the report for the history.
type watcher struct {
	log    *slog.Logger
	launch Launch
	ready  atomic.Bool

	mu        sync.Mutex
	drainers  map[string]drainer // by name
	resources []string           // the drainers that stop in turn, after the others
	tree      []supervisor.Status
	index     map[string]int
	served    bool // it has been ready, so its drains are worth keeping
	stopping  time.Time
	hurried   bool // by a second interrupt
	cause     string
	ticker    *time.Timer
}

// A drainer is a service whose drain can take time.
type drainer struct {
	progress       func() inflight.Progress // may be nil
	delay, timeout time.Duration
}

func newWatcher(log *slog.Logger, launch Launch) *watcher {
	w := &watcher{log: log, launch: launch, drainers: map[string]drainer{}, index: map[string]int{}}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.ticker = time.AfterFunc(progressEvery, w.tellProgress)
	return w
}

func (w *watcher) follow(name string, d drainer) {
	if d.progress == nil {
		d.progress = func() inflight.Progress { return inflight.Progress{} }
	}
	w.drainers[name] = d
}

func (w *watcher) followResource(name string, timeout time.Duration) {
	w.follow(name, drainer{timeout: timeout})
	w.resources = append(w.resources, name)
}

// logEvent tells of the events that matter in a command as in a run.
func logEvent(log *slog.Logger, e supervisor.Event) {
	switch {
	case e.Hurry:
		log.Warn("second interrupt: cutting the drain short")
	case e.Signal != nil:
		log.Info("shutdown signal received", "signal", e.Signal.String())
	case e.State == supervisor.Restarting:
		log.Warn("service failed; restarting it", "service", nameOf(e.Status), "error", e.Err)
	}
}

func nameOf(s supervisor.Status) string { return strings.TrimPrefix(s.Path, "app/") }

func (w *watcher) observe(e supervisor.Event) {
	fatal := e.Err != nil && e.State != supervisor.Restarting
	if fatal && w.launch.output != nil {
		w.launch.output.Hurry()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	logEvent(w.log, e)
	switch {
	case e.Hurry:
		w.hurried = true
		return
	case e.Signal != nil:
		w.beginStopping("signal: " + e.Signal.String())
		return
	}
	w.record(e.Status)

	d, followed := w.drainerOf(e.Status)
	took := e.Took - w.delayOf(d)
	switch {
	case e.Path == "app" && e.State == supervisor.Running && w.stopping.IsZero():
		w.beginServing()
	case e.Path == "app" && e.State == supervisor.Draining:
		w.beginStopping("")
	case fatal && !e.Supervisor:
		w.log.Error("service failed", "service", nameOf(e.Status), "error", e.Err)
		if w.cause == "" {
			first, _, _ := strings.Cut(e.Err.Error(), "\n")
			w.cause = nameOf(e.Status) + ": " + first
		}
	case followed && e.State == supervisor.Stopped && float64(took) > history.CloseCall*float64(d.timeout):
		w.log.Warn("drain came close to its timeout", "service", nameOf(e.Status), "took", took, "timeout", d.timeout)
	}
}

// observeCommand is observe for a command, which prints its own failure and has
// no report. It does say what a slow start is waiting for.
func (w *watcher) observeCommand(e supervisor.Event) {
	w.mu.Lock()
	defer w.mu.Unlock()
	logEvent(w.log, e)
	if !e.Hurry && e.Signal == nil {
		w.record(e.Status)
	}
}

// record needs w.mu.
func (w *watcher) record(s supervisor.Status) {
	if i, ok := w.index[s.Path]; ok {
		w.tree[i] = s
		return
	}
	w.index[s.Path] = len(w.tree)
	w.tree = append(w.tree, s)
}

// drainerOf does not take the root for a service that the program has named "app".
func (w *watcher) drainerOf(s supervisor.Status) (drainer, bool) {
	d, ok := w.drainers[nameOf(s)]
	return d, ok && s.Path != "app"
}

// delayOf is the part of a drain that is SHUTDOWN_DELAY, which a replaced process skips.
func (w *watcher) delayOf(d drainer) time.Duration {
	if wait.IsClosed(w.launch.replaced) {
		return 0
	}
	return d.delay
}

// worstCase is the longest that a shutdown can take.
func (w *watcher) worstCase() time.Duration {
	var longest, closing time.Duration
	for name, d := range w.drainers {
		if slices.Contains(w.resources, name) {
			closing += d.timeout
		} else {
			longest = max(longest, w.delayOf(d)+d.timeout)
		}
	}
	return longest + closing + closingUp
}

func (w *watcher) beginServing() {
	w.served = true
	w.ready.Store(true)
	w.log.Info("ready", "version", programVersion(), "worst_case_drain", w.worstCase().String())
	if w.launch.serving != nil {
		w.launch.serving(w.worstCase())
	}
	if w.launch.Ready != nil {
		w.launch.Ready()
	}
}

func (w *watcher) beginStopping(cause string) {
	w.ready.Store(false)
	w.cause = cmp.Or(w.cause, cause)
	if w.stopping.IsZero() {
		w.stopping = time.Now()
		w.ticker.Reset(progressEvery)
		if w.launch.stopping != nil {
			w.launch.stopping()
		}
	}
}

// tellProgress says what a start or a drain is waiting for.
func (w *watcher) tellProgress() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, s := range w.tree {
		if d, ok := w.drainerOf(s); ok && s.State == supervisor.Draining {
			left := max(time.Until(w.deadline(s, d)), 0).Round(time.Second)
			w.log.Info("still draining", "service", nameOf(s), "waiting_for", d.progress().Waiting, "left", left.String())
			w.ticker.Reset(progressEvery)
		} else if s.State == supervisor.Starting && !s.Supervisor {
			w.log.Info("still starting", "service", nameOf(s))
			w.ticker.Reset(progressEvery)
		}
	}
}

// deadline is when a service that drains will be cut short.
func (w *watcher) deadline(s supervisor.Status, d drainer) time.Time {
	return s.Since.Add(s.Budget - d.delay + w.delayOf(d))
}

// draining returns the drain that may go on the longest, or nil.
func (w *watcher) draining() (longest *history.Draining) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, s := range w.tree {
		d, ok := w.drainerOf(s)
		if !ok || s.State != supervisor.Draining {
			continue
		}
		if until := w.deadline(s, d); longest == nil || until.After(longest.Until) {
			longest = &history.Draining{Service: nameOf(s), Since: s.Since, Until: until}
		}
	}
	return longest
}

func (w *watcher) statuses() []supervisor.Status {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.tree)
}

// shutdown is the report so far. SHUTDOWN_DELAY is not counted as draining.
func (w *watcher) shutdown() history.Shutdown {
	w.mu.Lock()
	defer w.mu.Unlock()
	report := history.Shutdown{Cause: cmp.Or(w.cause, "stopped by the program"), Drains: []history.Drain{}}
	for _, s := range w.tree {
		report.Failed = report.Failed || s.State == supervisor.Failed || s.State == supervisor.Abandoned
		if d, ok := w.drainerOf(s); ok && w.served && s.Took > 0 {
			progress := d.progress()
			took := max(s.Took-w.delayOf(d), 0)
			report.Drains = append(report.Drains, history.Drain{
				Service: nameOf(s), Outcome: string(s.State), Seconds: took.Seconds(), Timeout: d.timeout.Seconds(),
				Finished: progress.Finished, Cut: progress.Cut,
			})
		}
	}
	return report
}

// conclude logs the one summary of the report.
func (w *watcher) conclude(report supervisor.Report) {
	shutdown := w.shutdown()
	attrs := []any{"cause", shutdown.Cause, "exit_code", report.ExitCode()}
	for _, d := range shutdown.Drains {
		attrs = append(attrs, d.Service, d.String())
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	defer w.flushLog()
	w.ticker.Stop()
	if !w.stopping.IsZero() {
		attrs = append(attrs, "took", time.Since(w.stopping).Round(time.Millisecond).String())
	}
	if report.Err == nil {
		w.log.Info("shutdown complete", attrs...)
		return
	}
	first, _, _ := strings.Cut(fmt.Sprint(report.Err), "\n") // "service failed" has told the rest
	w.log.Error("shutdown complete", append(attrs, "error", first)...)
}

// flushLog gives the log's reader what is left of the worst case.
func (w *watcher) flushLog() {
	if w.launch.output == nil {
		return
	}
	deadline := cmp.Or(w.stopping, time.Now()).Add(w.worstCase() - exitTime)
	if w.hurried {
		deadline = time.Now().Add(exitTime)
	}
	w.launch.output.FlushBy(deadline)
}
