package main

import (
	"cmp"
	"context"
	"database/sql"
	"log/slog"
	"os"
	"strconv"
	"time"

	"github.com/hibiken/asynq"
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
	a, err := app.New(cfg, slog.New(slog.DiscardHandler), func(a *app.App) error {
		worker.Handle(a.Tasks, ping.Type, func(context.Context, riverside.Ping) error { return nil }) // it never runs here
		return nil
	})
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

// run times submitting with no worker, working that backlog off, and then
// submitting and completing at once.
func (f jobFlow) run(b *bench, c contender) []float64 {
	callers, n, payload := cmp.Or(f.callers, 64), cmp.Or(f.jobs, 32_000), pingOf(f.payload, 0)
	n -= n % callers
	var a *app.App
	var submit submitter
	table, unfinished := "river_job", "state IN ('available', 'running')"
	if c == river {
		submit = b.riverSubmitter()
	} else {
		a, table, unfinished = b.producer(), "lastcall_jobs", "finished_at IS NULL AND run_at <= now()"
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
	b.postgres.DB.MustExec("ANALYZE " + table)
	p := b.start(c, "worker", "WORKER_CONCURRENCY=50").AwaitCount(done, n)
	recorded()
	ended := time.Now()
	workedOff := float64(n) / ended.Sub(b.parse(linesOf(p, done)[0]).began()).Seconds()
	b.postgres.DB.MustExec("VACUUM ANALYZE " + table)

	began := time.Now()
	b.rate(callers, n, one)
	p.AwaitCount(done, 2*n)
	recorded()
	return []float64{submitted, workedOff, float64(n) / time.Since(began).Seconds(), b.slowestPage(a)}
}

// fill adds the rows of an older, or a busier, installation.
func (b *bench) fill(c contender) {
	switch c {
	case finished:
		b.addJobs(1_000_000, "", "default", "completed", "0")
	case waiting:
		b.addJobs(100_000, "", "default", "pending", "1 day")
	}
}

// addJobs stores jobs that were submitted yesterday. With no type they have ten.
func (b *bench) addJobs(n int, jobType, queue, status, dueIn string) {
	b.postgres.DB.MustExec(`
		INSERT INTO lastcall_jobs (id, type, queue, payload, payload_bytes, max_attempts, timeout_ms,
			status, setback, run_at, finished_at)
		SELECT (lpad(to_hex(extract(epoch FROM now() - interval '1 day')::bigint * 1000 + n), 12, '0') || left(md5($2), 20))::uuid,
			coalesce(nullif($2, ''), 'type ' || n % 10), $3, json_build_object('message', repeat('x', 84)), 100, 1, 1000,
			$4, CASE $4 WHEN 'failed' THEN $4 END, now() + $5::interval, CASE WHEN $4 <> 'pending' THEN now() END
		FROM generate_series(1, $1) n`, n, jobType, queue, status, dueIn)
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

// jobBacklog times workers on jobs that are all due. They wait in a paused queue
// until all is set.
func jobBacklog(jobs int) func(*bench, contender) []float64 {
	return func(b *bench, c contender) []float64 {
		b.producer()
		b.addJobs(jobs, "worker:ping", "low", "pending", "0")
		return []float64{b.workOff(c)}
	}
}

// workOff returns the jobs a second at which the queue "low" is emptied.
func (b *bench) workOff(c contender) float64 {
	inspector := asynq.NewInspectorFromRedisClient(b.redis.Client)
	rig.Must(b, inspector.PauseQueue("low"))
	admin := rig.Addr(rig.Port())
	workers := []*rig.Process{b.start(ours, "worker", "WORKER_CONCURRENCY=50", "ADMIN_ADDR="+admin)}
	closeConsoles := func() {}
	if c == tenConsoles {
		closeConsoles = b.openConsoles(admin)
	}
	for c == fourWorkers && len(workers) < 4 {
		workers = append(workers, b.start(ours, "worker", "WORKER_CONCURRENCY=50"))
	}
	if c == heldSnapshot {
		tx := b.postgres.DB.MustBeginTx(background, &sql.TxOptions{Isolation: sql.LevelRepeatableRead})
		defer tx.Rollback() //nolint:errcheck // it only holds the snapshot
		tx.MustExec("SELECT FROM lastcall_jobs LIMIT 1")
	}
	rig.Must(b, inspector.UnpauseQueue("low"))

	rig.Within(10*time.Minute, func() bool {
		var left bool
		rig.Must(b, b.postgres.DB.Get(&left, "SELECT finished_at IS NULL FROM lastcall_jobs ORDER BY id DESC LIMIT 1"))
		return !left
	})
	closeConsoles()
	for _, p := range workers {
		p.Term()
	}
	var rate float64
	rig.Must(b, b.postgres.DB.Get(&rate,
		"SELECT count(finished_at) / extract(epoch FROM max(finished_at) - min(started_at)) FROM lastcall_jobs"))
	return rate
}

// largeJobs measures a worker's memory while it holds many of the largest jobs.
func largeJobs(b *bench, _ contender) []float64 {
	const jobs, size = 50, 16_000_000
	submit := ourSubmitter(b.producer())
	for range jobs {
		_, _, err := submit(false, pingOf(size, 20*time.Second))
		rig.Must(b, err)
	}
	p := b.start(ours, "worker", "WORKER_CONCURRENCY=50").AwaitCount(done, jobs)
	return []float64{b.peakMB(p), (2*jobs*size + 100e6) / (1 << 20)}
}

// counting times what operators ask of a very large table.
func counting(b *bench, _ contender) []float64 {
	a := b.producer()
	b.addJobs(8_000_000, "done", "default", "completed", "0")
	b.addJobs(1_000_000, "broken", "default", "failed", "0")
	b.addJobs(1_000_000, "unknown", "default", "pending", "0")
	var took time.Duration
	for range 2 { // the first fills the cache
		began := time.Now()
		rig.Must(b, rig.Command(b.env(), b.starter, "status").Run())
		took = time.Since(began)
	}
	return []float64{ms(took), b.slowestPage(a)}
}
