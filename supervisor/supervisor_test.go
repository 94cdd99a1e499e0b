package supervisor_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/lastcall/lastcall/supervisor"
)

const sec = time.Second

var errBoom = errors.New("boom")

// drains is ready at once and takes d to stop, or until its time is up.
func drains(name string, d, timeout time.Duration) Child {
	return Child{Name: name, StopTimeout: timeout, Service: Func(func(ctx context.Context, ready func()) error {
		ready()
		<-ctx.Done()
		select {
		case <-time.After(d):
			return nil
		case <-Work(ctx).Done():
			return context.Cause(Work(ctx))
		}
	})}
}

// does is ready at once and calls f a second later.
func does(name string, f func() error) Child {
	return Child{Name: name, Service: Func(func(_ context.Context, ready func()) error {
		ready()
		time.Sleep(sec)
		return f()
	})}
}

func onStop(name string, f func() error) Child {
	return Child{Name: name, Service: Func(func(ctx context.Context, ready func()) error {
		ready()
		<-ctx.Done()
		return f()
	})}
}

type signalAt struct {
	at  time.Duration
	sig os.Signal
}

type result struct {
	Report
	took   time.Duration
	events []Event
}

func (r result) of(path string) Status {
	for _, s := range r.Services {
		if s.Path == path {
			return s
		}
	}
	return Status{}
}

func run(tree *Supervisor, signals ...signalAt) (r result) {
	ch := make(chan os.Signal, len(signals))
	for _, s := range signals {
		defer time.AfterFunc(s.at, func() { ch <- s.sig }).Stop()
	}
	began := time.Now()
	runner := Runner{Signals: ch, OnEvent: func(e Event) { r.events = append(r.events, e) }}
	r.Report = runner.Run(context.Background(), Child{Name: "app", Service: tree})
	r.took = time.Since(began)
	return r
}

func term(at time.Duration) signalAt { return signalAt{at, syscall.SIGTERM} }

func want[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %v, want %v", what, got, want)
	}
}

func TestSiblingsDrainTogetherThenResourcesClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		tree := Sequence(drains("pool", 0, sec), Child{Service: Group(drains("api", 2*sec, 3*sec), drains("worker", time.Hour, 5*sec))})
		r := run(tree, term(sec))
		want(t, "budget", tree.Budget(), 6*sec)
		want(t, "exit code", r.ExitCode(), 0)
		want(t, "api", r.of("app/api").State, Stopped)
		want(t, "api took", r.of("app/api").Took, 2*sec)
		want(t, "worker", r.of("app/worker").State, TimedOut)
		want(t, "worker budget", r.of("app/worker").Budget, 5*sec)
		want(t, "pool closed at", r.of("app/pool").Since.Sub(began), 6*sec)
	})
}

func TestSignalDuringStartUpIsClean(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow := Child{Name: "slow", Service: Func(func(ctx context.Context, _ func()) error {
			<-ctx.Done()
			return fmt.Errorf("dial: %w", ctx.Err())
		})}
		r := run(Sequence(drains("pool", 0, 0), slow, drains("api", 0, 0)), term(sec))
		want(t, "error", r.Err, nil)
		want(t, "pool", r.of("app/pool").State, Stopped)
		want(t, "api", r.of("app/api").State, Skipped)
	})
}

func TestSignalCaughtEarlierStartsNothing(t *testing.T) {
	signals := make(chan os.Signal, 1)
	signals <- syscall.SIGTERM
	r := Runner{Signals: signals}.Run(t.Context(), drains("api", 0, 0))
	want(t, "api", r.Services[0].State, Skipped)
}

func TestWhatCountsAsFailure(t *testing.T) {
	finishes := does("x", func() error { return nil })
	finishes.MayFinish = true
	for name, c := range map[string]struct {
		child Child
		want  []string
	}{
		"early nil":       {does("x", func() error { return nil }), []string{"app/x: returned before"}},
		"may finish":      {finishes, nil},
		"panic":           {does("x", func() error { panic("ouch") }), []string{"app/x: panic: ouch", "supervisor_test.go"}},
		"goexit":          {does("x", func() error { runtime.Goexit(); return nil }), []string{"Goexit", "supervisor_test.go"}},
		"unasked cancel":  {does("x", func() error { return context.Canceled }), []string{"app/x: context canceled"}},
		"asked cancel":    {onStop("x", func() error { return context.Canceled }), nil},
		"cancel and more": {onStop("x", func() error { return errors.Join(context.Canceled, errBoom) }), []string{"boom"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := run(Group(c.child, drains("other", 0, 0)), term(time.Minute))
				want(t, "failed", r.Err != nil, c.want != nil)
				for _, text := range c.want {
					if !strings.Contains(fmt.Sprint(r.Err), text) {
						t.Errorf("error %q lacks %q", r.Err, text)
					}
				}
			})
		})
	}
}

func TestNestedFailureDrainsEverythingAtOnceAndComesFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inner := Group(does("a", func() error { return errBoom }), drains("b", 5*sec, 0))
		r := run(Group(onStop("c", func() error { return errors.New("later") }), drains("d", 5*sec, 0), Child{Name: "in", Service: inner}))
		want(t, "took", r.took, 6*sec)
		want(t, "error", r.Err.Error(), "app/in/a: boom\napp/c: later")
		want(t, "is boom", errors.Is(r.Err, errBoom), true)
	})
}

func hangHere(release chan struct{}) error { <-release; return nil }

func TestAbandonedWithItsStackAndResourcesStillClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		defer close(release)
		stuck := onStop(`stuck "one"`, func() error { return hangHere(release) })
		stuck.Restart.Max = 5
		r := run(Sequence(drains("pool", 0, 0), stuck), term(sec))
		want(t, "took", r.took, sec+DefaultStopTimeout+AbandonAfter)
		want(t, "abandoned", errors.Is(r.Err, ErrAbandoned), true)
		want(t, "pool", r.of("app/pool").State, Stopped)
		if text := r.Err.Error(); !strings.Contains(text, "hangHere") || strings.Contains(text, "drains") {
			t.Errorf("want the stack of the stuck service alone, got:\n%s", text)
		}
	})
}

func TestStartTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		never := Child{Name: "never", StartTimeout: sec, Service: Func(func(ctx context.Context, _ func()) error {
			<-ctx.Done()
			time.Sleep(3 * sec)
			return nil
		})}
		r := run(Group(never, drains("api", 3*sec, 0)))
		want(t, "error", r.Err.Error(), "app/never: not ready in time (1s)")
		want(t, "took", r.took, 4*sec)
	})
}

func TestRestartBacksOffThenEscalates(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		flaky := does("flaky", func() error { return errBoom })
		flaky.Restart = Restart{Max: 4, Window: time.Hour, MinBackoff: sec, MaxBackoff: 4 * sec}
		r := run(Group(flaky))
		want(t, "error", r.Err.Error(), "app/flaky: gave up after 4 restarts: boom")
		limits := []time.Duration{sec, 2 * sec, 4 * sec, 4 * sec}
		for i, e := range r.events {
			if e.State == Restarting {
				if wait, limit := r.events[i+1].Since.Sub(e.Since), limits[e.Restarts]; wait < limit/2 || wait > limit {
					t.Errorf("restart %d waited %v, want %v to %v", e.Restarts, wait, limit/2, limit)
				}
			}
		}
	})
}

func TestRestartForgetsFailuresOutsideTheWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		flaky := does("flaky", func() error { return errBoom })
		flaky.Restart = Restart{Max: 1, Window: sec / 2}
		r := run(Group(flaky), term(time.Minute))
		want(t, "restarted often", r.of("app/flaky").Restarts > 40, true)
	})
}

func TestNoRestartDuringShutdown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		flaky := does("flaky", func() error { return errBoom })
		flaky.Restart.Max = 9
		r := run(Sequence(Child{Name: "early", Service: Group(flaky)}, drains("api", 5*sec, 0)), term(sec/2))
		want(t, "restarts", r.of("app/early/flaky").Restarts, 0)
		want(t, "error", r.Err.Error(), "app/early/flaky: boom")
	})
}

func TestNoRestartOverAnAbandonedAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		defer close(release)
		inner := Group(does("a", func() error { return errBoom }), onStop("b", func() error { return hangHere(release) }))
		r := run(Group(Child{Name: "in", Service: inner, Restart: Restart{Max: 9}}))
		want(t, "restarts", r.of("app/in").Restarts, 0)
		want(t, "abandoned", errors.Is(r.Err, ErrAbandoned), true)
	})
}

func TestOnlyALateSecondInterruptHurries(t *testing.T) {
	for name, c := range map[string]struct {
		second signalAt
		took   time.Duration
	}{
		"SIGTERM":      {term(5 * sec), 9 * sec},
		"SIGHUP":       {signalAt{5 * sec, syscall.SIGHUP}, 9 * sec},
		"quick SIGINT": {signalAt{sec + sec/2, os.Interrupt}, 9 * sec},
		"late SIGINT":  {signalAt{5 * sec, os.Interrupt}, 5 * sec},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := run(Sequence(drains("pool", sec/2, 0), drains("worker", 8*sec, 0)), signalAt{sec, os.Interrupt}, c.second)
				want(t, "took", r.took, c.took+sec/2)
				want(t, "pool", r.of("app/pool").State, Stopped)
				want(t, "error", r.Err, nil)
			})
		})
	}
}

func TestWorkKeepsValues(t *testing.T) {
	type key struct{}
	ctx, cancel := context.WithCancel(context.WithValue(t.Context(), key{}, "v"))
	cancel()
	want(t, "value", Work(ctx).Value(key{}), "v")
	want(t, "error", Work(ctx).Err(), nil)
}

func TestBadTreesStartNothing(t *testing.T) {
	started := does("a", func() error { panic("started") })
	for text, tree := range map[string]*Supervisor{
		`two children are named "a"`: Sequence(started, Child{Service: Group(started)}),
		`child "b" has no service`:   Sequence(started, Child{Name: "in", Service: Group(Child{Name: "b"})}),
		"has no name":                Sequence(started, does("", nil)),
		"negative timeout":           Sequence(started, drains("b", 0, -1)),
	} {
		if err := tree.Run(t.Context(), func() {}); !strings.Contains(fmt.Sprint(err), text) {
			t.Errorf("got %v, want %q", err, text)
		}
	}
}

func BenchmarkTree(b *testing.B) {
	for _, n := range []int{1000, 10_000, 100_000} {
		children := make([]Child, n)
		for i := range children {
			children[i] = onStop(fmt.Sprint(i), func() error { return nil })
		}
		for name, tree := range map[string]*Supervisor{"group": Group(children...), "sequence": Sequence(children...)} {
			b.Run(fmt.Sprint(name, "/", n), func(b *testing.B) {
				for b.Loop() {
					ctx, stop := context.WithCancel(b.Context())
					if err := tree.Run(ctx, stop); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}

func TestFailStartsBothDrainsAndIsNeverLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		failing := func(name string, wait func(context.Context)) Child {
			return Child{Name: name, StopTimeout: 3 * sec, Service: Func(func(ctx context.Context, ready func()) error {
				ready()
				wait(ctx)
				Fail(ctx, errBoom)
				<-Work(ctx).Done()
				return nil
			})}
		}
		r := run(Group(failing("first", func(context.Context) { time.Sleep(sec) }), failing("second", func(ctx context.Context) { <-ctx.Done() })))
		want(t, "errors", fmt.Sprint(r.Err), "app/first: boom\napp/second: boom")
		want(t, "took", r.took, 4*sec)
	})
}
