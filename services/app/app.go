// Package app is what a program imports: settings go in, a supervised tree
// comes out, and the program gets its commands.
//
//	func main() { os.Exit(app.Main(setup)) }
//
//	func setup(a *app.App) error {
//		a.Router.HandleFunc("/signup", signup(a)).Methods(http.MethodPost)
//		worker.Handle(a.Tasks, "email:welcome", sendWelcome)
//		return nil
//	}
package app

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"

	"github.com/gorilla/mux"
	"github.com/jmoiron/sqlx"
	goredis "github.com/redis/go-redis/v9"

	"github.com/lastcall/lastcall/infra/config"
	"github.com/lastcall/lastcall/infra/postgres"
	"github.com/lastcall/lastcall/infra/queue"
	"github.com/lastcall/lastcall/infra/redis"
	"github.com/lastcall/lastcall/services/api"
	"github.com/lastcall/lastcall/services/internal/migrate"
	"github.com/lastcall/lastcall/services/jobs"
	"github.com/lastcall/lastcall/services/scheduler"
	"github.com/lastcall/lastcall/services/worker"
	"github.com/lastcall/lastcall/supervisor"
)

// A Setup declares a program's routes, tasks and services. It runs in every
// process, before the servers are known to be up: it may keep DB, Redis, Queue
// and Jobs for later, and must not call them. Its error is bad configuration.
type Setup func(*App) error

// An App is one process of a program.
type App struct {
	Config config.Config
	Log    *slog.Logger

	// These are open from before the first request or task until after the last.
	DB    *sqlx.DB
	Redis *goredis.Client
	Queue *queue.Client // enqueues tasks
	Jobs  *jobs.Client  // submits jobs

	// Migrations are the program's goose SQL files, usually an embed.FS.
	Migrations fs.FS

	Router *mux.Router
	Tasks  *worker.Tasks
	Guard  api.Guard // puts a route behind API_TOKEN

	middleware []func(http.Handler) http.Handler
	schedules  []scheduler.Entry
	services   []supervisor.Child

	postgres  *postgres.Pool
	redis     *redis.Pool
	migrator  *migrate.Migrator
	scheduler *scheduler.Scheduler
}

// Use wraps every request in middleware, the first outermost. Middleware given
// to Router wraps only the program's own routes.
func (a *App) Use(middleware ...func(http.Handler) http.Handler) {
	a.middleware = append(a.middleware, middleware...)
}

// Schedule has the workers submit a job on each tick.
func (a *App) Schedule(entry scheduler.Entry) { a.schedules = append(a.schedules, entry) }

// Add makes a service a sibling of the API and the worker. SERVICES selects it
// by its name.
func (a *App) Add(child supervisor.Child) { a.services = append(a.services, child) }

// Settings fills the struct that spec points to from the environment and .env,
// by envconfig's tags.
func (a *App) Settings(spec any) error { return config.Read(spec) }

// Tx runs fn in a transaction, and commits it if fn returns nil.
func (a *App) Tx(ctx context.Context, fn func(*sqlx.Tx) error) error {
	return postgres.InTx(ctx, a.DB, fn)
}

// New builds an app that has connected to nothing yet. [Main] and package
// apptest call it; so may a program that has its own main loop.
func New(cfg config.Config, log *slog.Logger, setup Setup) (*App, error) {
	a := &App{
		Config: cfg, Log: log, Router: mux.NewRouter(), Tasks: &worker.Tasks{},
		Guard: api.Guard{Token: cfg.APIToken, Development: cfg.Env == config.Development},
	}
	err := a.open()
	if err == nil {
		err = setup(a)
	}
	if err == nil {
		err = a.check()
	}
	if err != nil {
		a.Close()
		return nil, err
	}
	return a, nil
}

func (a *App) open() error {
	var postgresErr, redisErr error
	a.postgres, postgresErr = postgres.Open(a.Config, a.Log)
	a.redis, redisErr = redis.Open(a.Config, a.Log)
	if err := errors.Join(postgresErr, redisErr); err != nil {
		return err
	}
	a.DB, a.Redis = a.postgres.DB, a.redis.Shared.Client
	a.Queue = queue.NewClient(a.Redis, a.Config.WorkerQueues.Names()...)
	a.Jobs = jobs.NewClient(a.postgres, a.Queue, a.Tasks, a.Log)
	return nil
}

// check finds the mistakes in what setup declared.
func (a *App) check() error {
	mistakes := make([]error, 2)
	a.migrator, mistakes[0] = migrate.New(a.postgres.Own, a.Migrations, a.Log)
	a.scheduler, mistakes[1] = scheduler.New(a.schedules, a.postgres.Own, a.Jobs, a.Log)
	taken := strings.Fields("all api worker scheduler jobs admin history migrations redis database redis-server postgres-server")
	for _, child := range a.services {
		name := strings.ToLower(child.Name)
		if name == "" || slices.Contains(taken, name) || strings.ContainsAny(name, ",/ ") || child.Service == nil {
			mistakes = append(mistakes, fmt.Errorf("service %q: it needs a Service, and a name of its own with no comma, slash or space", child.Name))
		}
		taken = append(taken, name)
	}
	for _, name := range a.Config.Services {
		if !slices.ContainsFunc(a.selectable(), func(known string) bool { return strings.EqualFold(known, name) }) {
			mistakes = append(mistakes, fmt.Errorf("SERVICES: unknown service %q; the known ones are %s", name, strings.Join(a.selectable(), ", ")))
		}
	}
	return errors.Join(mistakes...)
}

// selectable lists the names that SERVICES may hold.
func (a *App) selectable() []string {
	names := []string{"api", "worker"}
	for _, child := range a.services {
		names = append(names, child.Name)
	}
	return names
}

// Close releases an app that will not be run.
func (a *App) Close() {
	if a.redis != nil {
		a.redis.Close()
	}
	if a.postgres != nil {
		a.postgres.Close()
	}
}

// A Launch is what the surroundings give to one run. All of it is optional.
type Launch struct {
	Signals    <-chan os.Signal // nil has Run catch them
	API, Admin net.Listener     // in place of the configured addresses
	Ready      func()           // called once every service is up

	inherited bool               // API is systemd's
	stopping  func()             // called when the drain begins
	servers   []supervisor.Child // the private ones
}

// Run runs the app until a signal comes, ctx ends or a service fails. It then
// drains, closes up, and logs the report that it returns.
func (a *App) Run(ctx context.Context, launch Launch) supervisor.Report {
	defer a.Close() // what a failed start skipped
	w := newWatcher(a.Log, launch)
	root := supervisor.Child{Name: "app", Service: a.tree(launch, w)}
	report := supervisor.Runner{Signals: launch.Signals, OnEvent: w.observe}.Run(ctx, root)
	w.conclude(report)
	return report
}
