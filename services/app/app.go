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
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"log/slog"
	"net/http"
	"sync/atomic"

	"github.com/gorilla/mux"
	"github.com/jmoiron/sqlx"
	goredis "github.com/redis/go-redis/v9"

	"github.com/lastcall/lastcall/infra/config"
	"github.com/lastcall/lastcall/infra/postgres"
	"github.com/lastcall/lastcall/infra/queue"
	"github.com/lastcall/lastcall/infra/redis"
	"github.com/lastcall/lastcall/services/api"
	"github.com/lastcall/lastcall/services/internal/backlog"
	"github.com/lastcall/lastcall/services/internal/executor"
	"github.com/lastcall/lastcall/services/internal/jobstore"
	"github.com/lastcall/lastcall/services/internal/migrate"
	"github.com/lastcall/lastcall/services/internal/probes"
	"github.com/lastcall/lastcall/services/internal/ticker"
	"github.com/lastcall/lastcall/services/jobs"
	"github.com/lastcall/lastcall/services/scheduler"
	"github.com/lastcall/lastcall/services/worker"
	"github.com/lastcall/lastcall/supervisor"
	"github.com/lastcall/lastcall/supervisor/defend"
)

// A Setup declares a program's routes, tasks and services. It runs in every
// process, before the servers are known to be up: it may keep DB, Redis, Queue,
// Jobs and Schedules for later, and must not call them. Its error is bad configuration.
type Setup func(*App) error

// An App is one process of a program. Its methods that declare something panic
// once it has started.
type App struct {
	// Config is read when setup returns. Changing a setting of the servers, the
	// log or the token is an error: those are in use before setup runs.
	Config config.Config
	Log    *slog.Logger

	// These are open from before the first request or task until after the last.
	DB    *sqlx.DB
	Redis *goredis.Client
	Queue *queue.Client // enqueues tasks
	Jobs  *jobs.Client  // submits jobs

	// Schedules puts and deletes schedules at run time. It is open for as long as Jobs.
	Schedules *scheduler.Client

	// Migrations are the program's goose SQL files, usually an embed.FS.
	Migrations fs.FS

	Router *mux.Router
	Tasks  *worker.Tasks
	Guard  api.Guard // puts a route behind API_TOKEN

	middleware []func(http.Handler) http.Handler
	schedules  []ticker.Entry
	services   []supervisor.Child
	listeners  []listener
	resources  []supervisor.Child
	checks     []*probes.Check
	commands   []ownCommand
	opened     config.Config // as it was before setup
	sealed     atomic.Bool   // nothing more may be declared

	instance string            // names this run in all that it claims
	handlers executor.Handlers // Tasks, from within
	backlog  *backlog.Reader
	actions  *backlog.Actions
	postgres *postgres.Pool
	redis    *redis.Pool
	migrator *migrate.Migrator
	ticker   *ticker.Ticker // Schedules, from within
}

// Use wraps every request in middleware, the first outermost. Middleware given
// to Router wraps only the program's own routes.
func (a *App) Use(middleware ...func(http.Handler) http.Handler) {
	a.mustBeDeclaring("Use")
	a.middleware = append(a.middleware, middleware...)
}

// Schedule has the workers submit a job on each tick.
func (a *App) Schedule(entry scheduler.Entry) {
	a.mustBeDeclaring("Schedule")
	a.schedules = append(a.schedules, ticker.Entry(entry))
}

// Add makes a service a sibling of the API and the worker. SERVICES selects it
// by its name.
func (a *App) Add(child supervisor.Child) {
	a.mustBeDeclaring("Add")
	a.services = append(a.services, child)
}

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
		Config: cfg, Log: log, Router: mux.NewRouter(),
		Guard: api.Guard{Token: cfg.APIToken, Development: cfg.Env == config.Development},
	}
	a.Tasks = (*worker.Tasks)(&a.handlers)
	err := a.open()
	if err == nil {
		err = a.declare(func(a *App) error { return errors.Join(defend.Error(setup(a)), a.adoptTypes()) })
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
	a.DB, a.Redis = a.postgres.DB, a.redis.App.Client
	a.Queue = queue.NewClient(a.redis.Own.Client)
	a.Queue.CheckPayloads(a.handlers.CheckTask)
	store := jobstore.New(a.postgres, &a.handlers)
	a.Jobs = (*jobs.Client)(store)
	a.ticker = ticker.New(store, a.Log)
	a.Schedules = (*scheduler.Client)(a.ticker)
	a.backlog = &backlog.Reader{Queue: a.Queue, Jobs: store}
	a.actions = backlog.NewActions(a.Queue, store, a.Log)
	return nil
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

// Run runs the app until a signal comes, ctx ends or a service fails. It then
// drains, closes up, and logs the report that it returns.
func (a *App) Run(ctx context.Context, launch Launch) supervisor.Report {
	defer a.Close() // what a failed start skipped
	if err := a.seal(); err != nil {
		a.Log.Error("the app cannot start", "error", err)
		return supervisor.Report{Err: err}
	}
	a.instance = cmp.Or(launch.instance, rand.Text())
	w := newWatcher(a.Log, launch)
	root := supervisor.Child{Name: "app", Service: a.tree(launch, w)}
	report := supervisor.Runner{Signals: launch.Signals, OnEvent: w.observe}.Run(ctx, root)
	w.conclude(report)
	return report
}
