package main

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/dbos-inc/dbos-transact-golang/dbos"
	"github.com/hibiken/asynq"

	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/jobs"
	"github.com/lastcall/lastcall/services/ping"
	"github.com/lastcall/lastcall/test/baseline/dbosside"
	"github.com/lastcall/lastcall/test/baseline/riverside"
	"github.com/lastcall/lastcall/test/rig"
)

const (
	million     = 1_000_000
	backlogJobs = 100_000
	dbosJobs    = 4000 // that are timed
)

// optionsOf gives the options of the nth job of a backlog.
type optionsOf func(n int) []jobs.Option

func same(options ...jobs.Option) optionsOf { return func(int) []jobs.Option { return options } }

func keyOf(n, keys int) string { return fmt.Sprint("key ", n%keys) }

func limitOn(keys int) optionsOf {
	return func(n int) []jobs.Option { return []jobs.Option{jobs.Limit(keyOf(n, keys), 2)} }
}

func (b *bench) submitBacklog(a *app.App, size int, payload riverside.Ping, options optionsOf) {
	drafts := make([]jobs.Draft, 0, 10_000)
	for n := range size {
		drafts = append(drafts, jobs.Draft{Type: ping.Type, Payload: payload, Options: options(n)})
		if len(drafts) == cap(drafts) || n == size-1 {
			_, err := a.Jobs.SubmitMany(background, drafts)
			rig.Must(b, err)
			drafts = drafts[:0]
		}
	}
	b.settle()
}

// settle leaves Postgres no work of its own to do while a contender is timed.
func (b *bench) settle() {
	b.postgres.DB.MustExec("VACUUM ANALYZE")
	b.postgres.DB.MustExec("CHECKPOINT")
}

// jobsPerSecond times n of a worker's jobs by its log, after those that it has done before.
func (b *bench) jobsPerSecond(p *rig.Process, before, n int) float64 {
	lines := linesOf(p.AwaitCount(done, before+n), done)[before:]
	return float64(n) / b.parse(lines[n-1]).Time.Sub(b.parse(lines[0]).began()).Seconds()
}

// limited times one worker on a backlog with a limit of 2 on each key. No figure includes submitting.
func limited(keys int) func(*bench, contender) []float64 {
	return func(b *bench, c contender) []float64 {
		options := limitOn(keys)
		switch c {
		case partitioned:
			return []float64{b.limitedByDBOS(keys)}
		case noKeys:
			options = same()
		}
		b.submitBacklog(b.producer(), backlogJobs, pingOf(0, 0), options)
		return []float64{b.jobsPerSecond(b.start(ours, "worker", "WORKER_CONCURRENCY=50"), 0, backlogJobs)}
	}
}

// limitedInAFleet is limited on four workers, or under a snapshot that keeps all dead rows.
func limitedInAFleet(keys int) func(*bench, contender) []float64 {
	return func(b *bench, c contender) []float64 {
		b.submitBacklog(b.producer(), 2*backlogJobs, pingOf(0, 0), func(n int) []jobs.Option {
			return append(limitOn(keys)(n), jobs.Queue("low"))
		})
		return []float64{b.workOff(c)}
	}
}

// limitedByDBOS gives it a smaller backlog, with at least one job for each key.
func (b *bench) limitedByDBOS(keys int) float64 {
	var n atomic.Int64
	b.enqueueForDBOS(max(keys, dbosJobs), dbosside.Queue, dbosside.Workflow, func() []dbos.EnqueueOption {
		return []dbos.EnqueueOption{dbos.WithEnqueueQueuePartitionKey(keyOf(int(n.Add(1)), keys))}
	})
	p := b.startDBOS(dbosside.Queue)
	timed := dbosJobs
	if keys > dbosJobs { // it lists every partition for each claim
		timed /= 8
	}
	return b.jobsPerSecond(p, 0, timed)
}

// besideBlocked times plain jobs and then keyed ones, in the queue and of the type of a
// million that wait for one key.
func besideBlocked(b *bench, c contender) []float64 {
	a := b.producer()
	p := b.start(ours, "worker", "WORKER_CONCURRENCY=51")
	jam := jobs.Limit("jam", 1)
	holder, err := a.Jobs.Submit(background, ping.Type, pingOf(0, 10*time.Minute), jam)
	rig.Must(b, err)
	rig.Until(b, "the key is taken", func() bool {
		job, err := a.Jobs.Get(background, holder.ID)
		return err == nil && job.Status == jobs.Running
	})
	if c == millionBlocked {
		b.submitBacklog(a, million, pingOf(0, 0), same(jam))
	}

	var rates []float64
	inspector := asynq.NewInspectorFromRedisClient(b.redis.Client)
	for i, options := range []optionsOf{same(), limitOn(100)} {
		const size = backlogJobs / 2
		rig.Must(b, inspector.PauseQueue("default"))
		b.submitBacklog(a, size, pingOf(0, 0), options)
		rig.Must(b, inspector.UnpauseQueue("default"))
		rates = append(rates, b.jobsPerSecond(p, i*size, size))
	}
	return rates
}

// behindTenant submits one job at a time while another tenant's million, of 10 ms each, fill all slots.
func behindTenant(b *bench, _ contender) []float64 {
	a := b.producer()
	b.submitBacklog(a, million, pingOf(0, 10*time.Millisecond), same(jobs.Tenant("noisy")))
	p := b.start(ours, "worker", "WORKER_CONCURRENCY=50").AwaitCount(done, 500)
	submitted := map[string]time.Time{}
	for range 100 {
		began := time.Now()
		job, err := a.Jobs.Submit(background, ping.Type, pingOf(0, 0), jobs.Tenant("quiet"))
		rig.Must(b, err)
		submitted[job.ID] = began
		rig.Until(b, "the quiet tenant's job has run", func() bool {
			job, err := a.Jobs.Get(background, job.ID)
			return err == nil && job.Status == jobs.Completed
		})
	}
	p.Term()

	var delays []float64
	for _, line := range linesOf(p, done) {
		r := b.parse(line)
		if began, ok := submitted[strings.Split(r.ID, ":")[1]]; ok {
			delays = append(delays, ms(r.began().Sub(began)))
		}
	}
	slices.Sort(delays)
	return percentiles(delays)
}
