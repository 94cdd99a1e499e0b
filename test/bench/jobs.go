package main

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jmoiron/sqlx"
	riverlib "github.com/riverqueue/river"

	"github.com/lastcall/lastcall/infra/config"
	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/jobs"
	"github.com/lastcall/lastcall/services/ping"
	"github.com/lastcall/lastcall/services/worker"
	"github.com/lastcall/lastcall/test/baseline/riverside"
	"github.com/lastcall/lastcall/test/rig"
)

func (b *bench) riverClient() (*riverlib.Client[pgx.Tx], *pgxpool.Pool) {
	client, pool, err := riverside.Open(rig.DatabaseURL(b.postgres.Port), &riverlib.Config{})
	rig.Must(b, err)
	b.Cleanup(pool.Close)
	return client, pool
}

// producer runs an app with no worker in this process.
func (b *bench) producer() *app.App {
	cfg := config.Defaults()
	cfg.DatabaseURL, cfg.RedisAddr = rig.DatabaseURL(b.postgres.Port), rig.Addr(b.redis.Port)
	cfg.Services, cfg.Host, cfg.Port = []string{"api"}, "127.0.0.1", 0
	a, err := app.New(cfg, slog.New(slog.DiscardHandler), func(a *app.App) error { worker.Handle(a.Tasks, ping.Type, ping.Work); return nil })
	rig.Must(b, err)
	ctx, stop := context.WithCancel(background)
	up, down := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(down)
		rig.Must(b, a.Run(ctx, app.Launch{Signals: make(chan os.Signal), Ready: func() { close(up) }}).Err)
	}()
	<-up
	b.Cleanup(func() { stop(); <-down })
	return a
}

// A submitter stores one job, alone or in a transaction. In that case the time
// is when the commit began.
type submitter func(inTx bool, payload riverside.Ping) (id string, at time.Time, err error)

func (b *bench) riverSubmitter() submitter {
	client, pool := b.riverClient()
	return func(inTx bool, payload riverside.Ping) (id string, at time.Time, err error) {
		if !inTx {
			_, err = client.Insert(background, payload, nil)
			return id, at, err
		}
		err = pgx.BeginFunc(background, pool, func(tx pgx.Tx) error {
			result, err := client.InsertTx(background, tx, payload, nil)
			if err == nil {
				id, at = strconv.FormatInt(result.Job.ID, 10), time.Now()
			}
			return err
		})
		return id, at, err
	}
}

func ourSubmitter(a *app.App) submitter {
	return func(inTx bool, payload riverside.Ping) (id string, at time.Time, err error) {
		if !inTx {
			_, err = a.Jobs.Submit(background, ping.Type, payload)
			return id, at, err
		}
		err = a.Tx(background, func(tx *sqlx.Tx) error {
			job, err := a.Jobs.SubmitTx(background, tx, ping.Type, payload)
			id, at = job.ID, time.Now()
			return err
		})
		return id, at, err
	}
}

func commitToStart(b *bench, c contender) []float64 {
	var submit submitter
	if c == river {
		submit = b.riverSubmitter()
	} else {
		submit = ourSubmitter(b.producer())
	}
	return percentiles(b.trickle(c, func() (string, time.Time) {
		id, at, err := submit(true, pingOf(0, 0))
		rig.Must(b, err)
		return id, at
	}))
}

// A jobFlow is callers that each submit one job at a time. Zero values are 64
// callers and 32,000 jobs of 100 bytes.
type jobFlow struct {
	callers, jobs, payload int
	inTx                   bool
}

// run times submitting with no worker, then submitting and completing with one.
func (f jobFlow) run(b *bench, c contender) []float64 {
	callers, n, payload := cmp.Or(f.callers, 64), cmp.Or(f.jobs, 32_000), pingOf(f.payload, 0)
	n -= n % callers
	var a *app.App
	var submit submitter
	table, unfinished := "river_job", "state IN ('available', 'running')"
	if c == river {
		submit = b.riverSubmitter()
	} else {
		a, table, unfinished = b.producer(), "lastcall_jobs", "status = 'running'"
		submit = ourSubmitter(a)
		b.fill(c)
	}
	one := func() error { _, _, err := submit(f.inTx, payload); return err }
	recorded := func() {
		rig.Until(b, "all are recorded", func() (none bool) {
			rig.Must(b, b.postgres.DB.Get(&none, "SELECT NOT EXISTS (SELECT FROM "+table+" WHERE "+unfinished+")"))
			return none
		})
	}

	submitted := b.rate(callers, n, one)
	p := b.start(c, "worker", "WORKER_CONCURRENCY=50").AwaitCount(done, n)
	recorded()
	b.postgres.DB.MustExec("VACUUM ANALYZE " + table)

	began := time.Now()
	b.rate(callers, n, one)
	p.AwaitCount(done, 2*n)
	recorded()
	return []float64{submitted, float64(n) / time.Since(began).Seconds(), b.slowestPage(a)}
}

// fill adds the rows of an older, or a busier, installation.
func (b *bench) fill(c contender) {
	const insert = `INSERT INTO lastcall_jobs (id, type, queue, payload, max_attempts, timeout_ms, status, run_at, finished_at)
		SELECT (lpad(to_hex(extract(epoch FROM now() - interval '1 day')::bigint * 1000 + n), 12, '0') || repeat('0', 20))::uuid,
			'type ' || n % 10, 'default', '{}', 1, 1000, $1, now() + $2::interval, CASE WHEN $1 = 'completed' THEN now() END
		FROM generate_series(1, $3) n`
	switch c {
	case finished:
		b.postgres.DB.MustExec(insert, "completed", "0", 1_000_000)
	case waiting:
		b.postgres.DB.MustExec(insert, "pending", "1 day", 100_000)
	default:
		return
	}
	b.postgres.DB.MustExec("VACUUM ANALYZE lastcall_jobs")
	b.postgres.DB.MustExec("CHECKPOINT")
}

func (b *bench) slowestPage(a *app.App) (slowest float64) {
	if a == nil {
		return 0
	}
	for _, filter := range []jobs.Filter{
		{}, {Status: jobs.Failed}, {Status: jobs.Pending}, {Type: "type 3"}, {Type: "none"}, {Queue: "low"},
		{Status: jobs.Completed, Type: "type 3", Queue: "default"}, {Status: jobs.Failed, Type: "type 3"},
	} {
		began := time.Now()
		_, err := a.Jobs.List(background, filter)
		rig.Must(b, err)
		slowest = max(slowest, ms(time.Since(began)))
	}
	return slowest
}
