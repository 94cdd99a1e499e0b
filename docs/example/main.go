// Example is a webhook service for many tenants, built on lastcall's public API.
// Your product calls it, with API_TOKEN, to add a tenant's endpoints and to publish
// events. It delivers each event to each endpoint: signed, in order, and at a pace
// that neither floods a receiver nor lets one tenant hold up another.
//
// Read events.go, then deliver.go.
package main

import (
	"embed"
	"net/http"
	"os"
	"time"

	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/jobs"
	"github.com/lastcall/lastcall/services/scheduler"
	"github.com/lastcall/lastcall/services/worker"
	"github.com/lastcall/lastcall/supervisor"
)

//go:embed migrations
var migrations embed.FS

type settings struct {
	AllowLoopback bool          `envconfig:"ALLOW_LOOPBACK"` // for a receiver on your own machine
	NoticeAfter   time.Duration `envconfig:"NOTICE_AFTER" default:"1m"`
	ExportSettle  time.Duration `envconfig:"EXPORT_SETTLE" default:"5s"`
	CensusEvery   time.Duration `envconfig:"CENSUS_EVERY" default:"1m"`
}

type service struct {
	*app.App
	settings
	client *http.Client

	deliveries *jobs.Type[delivery]
	notices    *jobs.Type[notice]
	exports    *jobs.Type[struct{}]
	pages      *jobs.Type[page]
}

func main() { os.Exit(app.Main(setup)) }

func setup(a *app.App) error {
	s := &service{App: a}
	if err := a.Settings(&s.settings); err != nil {
		return err
	}
	a.Migrations = migrations
	s.client = newClient(s.AllowLoopback)
	a.Resource(app.Closer("sender", s.client.CloseIdleConnections))

	s.deliveries = jobs.Define(a.Jobs, "webhook:deliver", s.deliver,
		jobs.Queue("webhooks"), jobs.MaxAttempts(8), jobs.Timeout(30*time.Second), jobs.Backoff(backoff))
	s.deliveries.OnFailure(s.disable)
	s.notices = jobs.Define(a.Jobs, "tenant:notify", s.notify)
	s.exports = jobs.Define(a.Jobs, "event:export", s.export)
	s.pages = jobs.Define(a.Jobs, "event:export-page", s.exportPage)
	worker.Handle(a.Tasks, "endpoint:ping", s.ping)

	a.Schedule(scheduler.Entry{Spec: "30 2 * * *", Zone: "Europe/Berlin", Type: s.exports.Name()})
	a.Add(supervisor.Child{Name: "census", Service: supervisor.Func(s.census), Restart: supervisor.Restart{Max: 20}})

	post := func(path string, handle http.HandlerFunc) {
		a.Router.Handle(path, a.Guard.Protect(handle)).Methods(http.MethodPost)
	}
	const tenant = "/tenants/{tenant:[a-z0-9-]{1,64}}"
	post(tenant+"/events", s.publish)
	post(tenant+"/endpoints", s.addEndpoint)
	post(tenant+"/endpoints/{id:[0-9]{1,18}}/pause", s.pauseEndpoint)
	post(tenant+"/endpoints/{id:[0-9]{1,18}}/enable", s.enableEndpoint)
	post(tenant+"/endpoints/{id:[0-9]{1,18}}/ping", s.pingEndpoint)
	post("/exports", s.startExport)
	a.Router.HandleFunc("/exports/{id}/progress", s.streamProgress).Methods(http.MethodGet) // EventSource sends no token
	return nil
}
