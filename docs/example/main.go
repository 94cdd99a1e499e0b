// Example is a small product built on lastcall's public API: people sign up,
// and their list can be exported.
package main

import (
	"embed"
	"net/http"
	"os"
	"time"

	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/scheduler"
	"github.com/lastcall/lastcall/services/worker"
	"github.com/lastcall/lastcall/supervisor"
)

//go:embed migrations
var migrations embed.FS

type settings struct {
	ExportPage  int           `envconfig:"EXPORT_PAGE" default:"500"`
	ExportPause time.Duration `envconfig:"EXPORT_PAUSE" default:"100ms"`
	CensusEvery time.Duration `envconfig:"CENSUS_EVERY" default:"1m"`
}

type product struct {
	*app.App
	settings
}

func main() { os.Exit(app.Main(setup)) }

func setup(a *app.App) error {
	p := &product{App: a}
	a.Migrations = migrations

	a.Router.HandleFunc("/signup", p.signup).Methods(http.MethodPost)
	worker.Handle(a.Tasks, "user:welcome", p.welcome)

	a.Router.Handle("/exports", a.Guard.Protect(http.HandlerFunc(p.startExport))).Methods(http.MethodPost)
	a.Router.HandleFunc("/exports/{id}/progress", p.streamProgress).Methods(http.MethodGet) // EventSource sends no token
	worker.Handle(a.Tasks, "user:export", p.export)
	a.Schedule(scheduler.Entry{Spec: "30 2 * * *", Zone: "Europe/Berlin", Type: "user:export"})

	a.Add(supervisor.Child{Name: "census", Service: supervisor.Func(p.census), Restart: supervisor.Restart{Max: 20}})
	return a.Settings(&p.settings)
}
