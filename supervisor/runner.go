package supervisor

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// A Runner runs a tree under signals. Its zero value is ready to use.
//
// The first signal drains the tree. A SIGINT that comes a second or more later
// ends the Work context of every service then draining, and leaves those that
// stop after them a second each. SIGTERM never does: launchers repeat it.
type Runner struct {
	// OnEvent receives every event, one at a time. It must not block.
	OnEvent func(Event)

	// Signals replaces the call to CatchSignals that Run would make.
	Signals <-chan os.Signal
}

// Run runs root until a signal comes, ctx ends, or root fails or finishes.
func (r Runner) Run(ctx context.Context, root Child) Report {
	if r.Signals == nil {
		signals, release := CatchSignals()
		defer release()
		r.Signals = signals
	}
	tree := newTree(r.OnEvent)
	tree.announce("", root)
	top := &scope{tree: tree, work: Work(ctx), closing: context.Background()}
	ctx, stop := context.WithCancel(context.WithValue(ctx, scopeKey{}, top))
	defer stop()

	var (
		report  Report
		first   time.Time
		hurried bool
	)
	handle := func(sig os.Signal) {
		if report.Signal == nil {
			report.Signal, first = sig, time.Now()
			tree.emit(Event{Signal: sig})
			stop()
		} else if sig == os.Interrupt && !hurried && time.Since(first) >= time.Second {
			hurried = true
			tree.emit(Event{Signal: sig, Hurry: true})
			close(tree.hurry)
		}
	}
	if len(r.Signals) > 0 {
		handle(<-r.Signals) // caught earlier: start nothing
	}

	returned := make(chan error, 1)
	go func() { returned <- Group(root).Run(ctx, func() {}) }()
	for {
		select {
		case sig := <-r.Signals:
			handle(sig)
		case report.Err = <-returned:
			report.Services = tree.finish()
			return report
		}
	}
}

// CatchSignals delivers SIGINT, SIGTERM and, except under nohup, SIGHUP. Until
// release is called, writing to a closed stdout does not kill the process.
// Call it yourself to cover what a program does before and after [Runner.Run].
func CatchSignals() (signals <-chan os.Signal, release func()) {
	stops, pipe := make(chan os.Signal, 4), make(chan os.Signal, 1)
	signal.Notify(stops, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) {
		signal.Notify(stops, syscall.SIGHUP)
	}
	signal.Notify(pipe, syscall.SIGPIPE)
	return stops, func() {
		signal.Stop(stops)
		signal.Stop(pipe)
	}
}
