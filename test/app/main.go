// App is the starter with the routes and tasks that the tests and the drill need.
package main

import (
	"context"
	"errors"
	"log"
	"log/slog"
	"net/http"
	"os"
	"strconv"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/redis/go-redis/v9"

	"github.com/lastcall/lastcall/services/api"
	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/jobs"
	"github.com/lastcall/lastcall/services/ping"
	"github.com/lastcall/lastcall/services/scheduler"
	"github.com/lastcall/lastcall/services/worker"
	"github.com/lastcall/lastcall/test/drill/ledger"
	"github.com/lastcall/lastcall/test/gate"
)

func main() {
	code := app.Main(setup)
	if os.Getenv("ENDING") == "after Main" {
		slog.Info("Main has returned")
	}
	os.Exit(code)
}

func setup(a *app.App) error {
	a.Router.Handle("/worker/ping", ping.Route(a.Queue, a.Guard)).Methods(http.MethodPost)
	worker.Handle(a.Tasks, ping.Type, func(ctx context.Context, p ping.Payload) error {
		a.Log.InfoContext(ctx, "task began")
		gate.Await(ctx)
		return ping.Work(ctx, p)
	})
	if spec := a.Config.PingSchedule; spec != "" {
		a.Schedule(scheduler.Entry{Spec: spec, Type: ping.Type})
	}

	a.Router.HandleFunc("/sleep", func(w http.ResponseWriter, r *http.Request) {
		a.Log.Info("request began")
		if _, err := a.DB.ExecContext(r.Context(), "SELECT pg_sleep($1)", r.FormValue("seconds")); err != nil {
			api.Fail(w, r, err)
		}
	})
	a.Router.HandleFunc("/commit-and-die", func(w http.ResponseWriter, r *http.Request) {
		err := a.Tx(r.Context(), func(tx *sqlx.Tx) error {
			_, err := a.Jobs.SubmitTx(r.Context(), tx, ping.Type, nil)
			return err
		})
		if err == nil {
			os.Exit(9)
		}
		api.Fail(w, r, err)
	})
	a.Router.HandleFunc("/blpop", func(w http.ResponseWriter, r *http.Request) {
		client := a.Redis.WithTimeout(2 * time.Minute)
		if err := client.Do(r.Context(), "BLPOP", "nothing", r.FormValue("seconds")).Err(); !errors.Is(err, redis.Nil) {
			api.Fail(w, r, err)
		}
	})
	worker.Handle(a.Tasks, "steps", steps)
	worker.Handle(a.Tasks, "endless", func(ctx context.Context, _ struct{}) error {
		a.Log.InfoContext(ctx, "endless began")
		<-ctx.Done()
		a.Log.WarnContext(ctx, "endless ended", "cause", context.Cause(ctx))
		return ctx.Err()
	})
	worker.Handle(a.Tasks, "deadly", func(context.Context, struct{}) error {
		time.Sleep(300 * time.Millisecond) // the others are under way
		log.Fatal("a deadly payload")
		return nil
	})
	forTheDrill(a)
	forTheLog(a)
	if os.Getenv("PARTS") != "" {
		return withParts(a)
	}
	return nil
}

// steps takes a second for each, and yields to a drain.
func steps(ctx context.Context, total int) error {
	done := 0
	if err := jobs.Resume(ctx, &done); err != nil {
		return err
	}
	for ; done < total; done++ {
		select {
		case <-time.After(time.Second):
		case <-worker.Draining(ctx):
			return jobs.Yield(ctx, done)
		}
	}
	return jobs.SetResult(ctx, done)
}

func forTheDrill(a *app.App) {
	a.Tasks.HandleFunc(ledger.Type, ledger.Handle)
	a.Router.HandleFunc("/task", func(w http.ResponseWriter, r *http.Request) {
		if _, err := a.Queue.EnqueueContext(r.Context(), ledger.Task(r)); err != nil {
			api.Fail(w, r, err)
		}
	})

	worker.Handle(a.Tasks, "count", func(ctx context.Context, id int) error {
		if err := ledger.WorkAsJob(ctx, id); err != nil {
			return err
		}
		return a.Tx(ctx, func(tx *sqlx.Tx) error {
			if _, err := tx.ExecContext(ctx, "UPDATE counter SET n = n + 1"); err != nil {
				return err
			}
			return jobs.Complete(ctx, tx, nil)
		})
	})
	a.Router.HandleFunc("/job", func(w http.ResponseWriter, r *http.Request) {
		id, _ := strconv.Atoi(r.FormValue("id"))
		if _, err := a.Jobs.Submit(r.Context(), "count", id, optionsFor(ledger.KeysOf(id))...); err != nil {
			jobs.Fail(w, r, err)
		}
	})
}

func optionsFor(keys ledger.Keys) (options []jobs.Option) {
	if keys.Limit != "" {
		options = append(options, jobs.Limit(keys.Limit, ledger.Limit), jobs.Tenant(keys.Tenant))
	}
	if keys.Order != "" {
		options = append(options, jobs.InOrder(keys.Order))
	}
	return options
}
