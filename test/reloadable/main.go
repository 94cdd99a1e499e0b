// Reloadable is the program of the tests of supervise. It says which process
// answers, and breaks as BREAK asks.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"os/exec"
	"time"

	"github.com/lastcall/lastcall/services/api"
	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/ping"
	"github.com/lastcall/lastcall/services/scheduler"
	"github.com/lastcall/lastcall/services/worker"
	"github.com/lastcall/lastcall/supervisor"
	"github.com/lastcall/lastcall/supervisor/process"
	"github.com/lastcall/lastcall/test/gate"
)

func main() { os.Exit(app.Main(setup)) }

func setup(a *app.App) error {
	if _, err := os.Stat("poison"); err == nil {
		return errors.New("poisoned")
	}
	switch os.Getenv("BREAK") {
	case "fatal":
		log.Fatal("STRIPE_KEY is missing")
	case "panic":
		go panic("as asked")
		select {}
	}

	a.Router.HandleFunc("/who", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, "pid=%d greeting=%s.", os.Getpid(), os.Getenv("GREETING"))
	})
	a.Router.HandleFunc("/sh", func(w http.ResponseWriter, r *http.Request) {
		a.Log.Info("request began")
		out, err := exec.Command("sh", "-c", scripts[r.FormValue("script")]).CombinedOutput()
		if err != nil {
			api.Fail(w, r, err)
			return
		}
		_, _ = w.Write(out)
	})
	worker.Handle(a.Tasks, ping.Type, func(ctx context.Context, p ping.Payload) error {
		a.Log.InfoContext(ctx, "task began")
		gate.Await(ctx)
		return ping.Work(ctx, p)
	})

	if spec := a.Config.PingSchedule; spec != "" {
		a.Schedule(scheduler.Entry{Spec: spec, Type: ping.Type})
	}
	if lock := os.Getenv("SIDECAR_LOCK"); lock != "" {
		a.Resource(sidecar(lock))
	}

	fail := make(chan error, 1)
	a.Router.HandleFunc("/fail", func(http.ResponseWriter, *http.Request) { fail <- errors.New("as asked") })
	a.Add(supervisor.Child{Name: "own", Service: supervisor.Func(func(ctx context.Context, ready func()) error {
		switch os.Getenv("BREAK") {
		case "service":
			return errors.New("no licence")
		case "hang":
			a.Log.Info("hanging")
		default:
			ready()
		}
		select {
		case err := <-fail:
			return err
		case <-ctx.Done():
			linger, _ := time.ParseDuration(os.Getenv("LINGER")) // none if it is not set
			time.Sleep(linger)
			return nil
		}
	})})
	return nil
}

// sidecar is like one with a fixed port: a second one fails, though not at once,
// and the first answers for it meanwhile. However slow the machine, it binds
// nothing before Ready has been called.
func sidecar(lock string) supervisor.Child {
	const script = `read _; sleep 0.3; exec 9>>"$0"; flock -n 9 || { echo address in use; exit 1; }; exec sleep 600`
	var stdin io.Closer
	return supervisor.Child{Name: "sidecar", Service: process.Service{
		Command: func() (cmd *exec.Cmd, err error) {
			cmd = exec.Command("sh", "-c", script, lock)
			stdin, err = cmd.StdinPipe()
			return cmd, err
		},
		Ready: func(context.Context) error {
			defer stdin.Close()
			_, err := os.Stat(lock)
			return err
		},
	}}
}

var scripts = map[string]string{
	"inheritance": "ls -l /proc/self/fd; env",
	"orphans":     "for i in 1 2 3 4 5 6 7 8; do sleep 0.2 >/dev/null 2>&1 & done",
	"slow":        `until [ -e "$GATE" ]; do sleep 0.1; done; echo done`,
}
