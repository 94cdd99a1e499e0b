// Singleton is a program whose singleton writes to a ledger for as long as it runs.
package main

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"time"

	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/supervisor"
)

type settings struct {
	Ledger  string
	Drain   time.Duration // how long the service would go on after its context
	Timeout time.Duration // its StopTimeout
	Deaf    bool          // it ignores its Work context
	Nested  bool          // it is the child of a supervisor
}

func main() { os.Exit(app.Main(setup)) }

func setup(a *app.App) error {
	var s settings
	if err := a.Settings(&s); err != nil {
		return err
	}
	child := supervisor.Child{Name: "only", Service: s, StopTimeout: s.Timeout}
	if s.Nested {
		child = supervisor.Child{Name: "only", Service: supervisor.Group(child), StopTimeout: time.Minute}
	}
	child.Restart = supervisor.Restart{Max: 100}
	a.Singleton(child)
	a.Router.HandleFunc("/hold", func(_ http.ResponseWriter, r *http.Request) {
		a.Log.Info("request began")
		<-r.Context().Done()
	})
	return nil
}

// Run appends "PID BEGAN NOW" a hundred times a second.
func (s settings) Run(ctx context.Context, ready func()) error {
	ledger, err := os.OpenFile(s.Ledger, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	defer ledger.Close()
	ready()

	work := supervisor.Work(ctx)
	if s.Deaf {
		work = context.Background()
	}
	work, finish := context.WithCancel(work)
	defer finish()
	context.AfterFunc(ctx, func() { time.AfterFunc(s.Drain, finish) })
	for began := time.Now(); work.Err() == nil; time.Sleep(10 * time.Millisecond) {
		if _, err := fmt.Fprintln(ledger, os.Getpid(), began.UnixNano(), time.Now().UnixNano()); err != nil {
			return err
		}
	}
	return nil
}
