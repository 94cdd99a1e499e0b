// Lastcall is the starter app: an HTTP API and a worker that drain together.
// Add your routes and tasks to setup.
package main

import (
	"net/http"
	"os"

	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/ping"
	"github.com/lastcall/lastcall/services/scheduler"
	"github.com/lastcall/lastcall/services/worker"
)

func main() { os.Exit(app.Main(setup)) }

func setup(a *app.App) error {
	a.Router.Handle("/worker/ping", ping.Route(a.Queue, a.Guard)).Methods(http.MethodPost)
	worker.Handle(a.Tasks, ping.Type, ping.Work)

	if spec := a.Config.PingSchedule; spec != "" {
		a.Schedule(scheduler.Entry{Name: "PING_SCHEDULE", Spec: spec, Type: ping.Type})
	}
	return nil
}
