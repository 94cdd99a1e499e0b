package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hibiken/asynq"
	riverlib "github.com/riverqueue/river"

	"github.com/lastcall/lastcall/infra/config"
	"github.com/lastcall/lastcall/infra/queue"
	"github.com/lastcall/lastcall/test/baseline/riverside"
	"github.com/lastcall/lastcall/test/rig"
)

// A workload is a backlog for one worker. Zero values are 100 bytes, the three
// default queues, concurrency 50 and a handler that does nothing.
type workload struct {
	tasks, stockTasks            int
	payload, queues, concurrency int
	takes, delay                 time.Duration
}

func pingOf(size int, takes time.Duration) riverside.Ping {
	p := riverside.Ping{Message: strings.Repeat("x", cmp.Or(size, 100)-len(`{"message":""}`))}
	if takes > 0 {
		p.Duration = takes.String()
	}
	return p
}

func pingTask(size int, takes time.Duration) *asynq.Task {
	payload, _ := json.Marshal(pingOf(size, takes))
	return asynq.NewTask("worker:ping", payload)
}

// run times the backlog from the start of its first task to the end of its last.
func (w workload) run(b *bench, c contender) []float64 {
	n, queues := w.tasks, config.Defaults().WorkerQueues
	if c == stock {
		n = cmp.Or(w.stockTasks, n)
	}
	if w.queues > 0 {
		queues = config.Queues{}
		for i := range w.queues {
			queues[fmt.Sprint("q", i)] = 1 + i%3
		}
	}
	n -= n % len(queues)
	if c == river {
		client, _ := b.riverClient()
		_, err := client.InsertManyFast(background, slices.Repeat([]riverlib.InsertManyParams{{Args: pingOf(w.payload, w.takes)}}, n))
		rig.Must(b, err)
		b.postgres.DB.MustExec("ANALYZE")
	} else {
		for name := range queues {
			results := queue.NewClient(b.redis.Client).EnqueueMany(background, slices.Repeat([]*asynq.Task{pingTask(w.payload, w.takes)}, n/len(queues)), asynq.Queue(name))
			rig.Must(b, results[len(results)-1].Err)
		}
	}

	env := []string{"WORKER_QUEUES=" + queues.String(), fmt.Sprint("WORKER_CONCURRENCY=", cmp.Or(w.concurrency, 50))}
	if w.delay > 0 {
		env = append(env, "REDIS_ADDR="+rig.Addr(rig.NewProxy(b, b.redis.Port, w.delay).Port))
	}
	p := b.start(c, "worker", env...).AwaitCount(done, n)
	lines := linesOf(p, done)
	return []float64{float64(n) / b.parse(lines[n-1]).Time.Sub(b.parse(lines[0]).began()).Seconds(), b.peakMB(p)}
}

// trickle sends one task at a time to an idle worker, and returns their delays.
func (b *bench) trickle(c contender, send func() (id string, at time.Time)) []float64 {
	p, marks := b.start(c, "worker", "WORKER_CONCURRENCY=50"), map[string]time.Time{}
	time.Sleep(time.Second)
	for range 500 { // so that the p99 is not that of the first two, on cold connections
		id, at := send()
		marks[id] = at
		time.Sleep(10*time.Millisecond + rand.N(20*time.Millisecond))
	}
	return b.delays(p, marks)
}

func pickup(b *bench, c contender) []float64 {
	if c == river {
		client, _ := b.riverClient()
		return percentiles(b.trickle(c, func() (string, time.Time) {
			at := time.Now()
			result, err := client.Insert(background, pingOf(0, 0), nil)
			rig.Must(b, err)
			return strconv.FormatInt(result.Job.ID, 10), at
		}))
	}
	client := asynq.NewClientFromRedisClient(b.redis.Client)
	return percentiles(b.trickle(c, func() (string, time.Time) {
		at := time.Now()
		info, err := client.Enqueue(pingTask(0, 0))
		rig.Must(b, err)
		return info.ID, at
	}))
}

func lateness(b *bench, c contender) []float64 {
	p, marks := b.start(c, "worker"), map[string]time.Time{}
	for range 200 {
		due := time.Now().Add(time.Second + rand.N(5*time.Second))
		info, err := asynq.NewClientFromRedisClient(b.redis.Client).Enqueue(pingTask(0, 0), asynq.ProcessAt(due))
		rig.Must(b, err)
		marks[info.ID] = due
	}
	delays := b.delays(p, marks)
	return []float64{delays[0], delays[len(delays)-1]}
}

// rate has callers share n calls, and returns the calls a second.
func (b *bench) rate(callers, n int, call func() error) float64 {
	began := time.Now()
	var all sync.WaitGroup
	for range callers {
		all.Go(func() {
			for range n / callers {
				rig.Must(b, call())
			}
		})
	}
	all.Wait()
	return float64(n-n%callers) / time.Since(began).Seconds()
}

// enqueueing gives asynq, which has no call for many tasks, 64 callers instead.
func enqueueing(b *bench, c contender) []float64 {
	const n = 64_000
	task := pingTask(0, 0)
	if c == stock {
		client := asynq.NewClient(asynq.RedisClientOpt{Addr: rig.Addr(b.redis.Port)})
		defer client.Close()
		one := func() error { _, err := client.Enqueue(task); return err }
		return []float64{b.rate(1, n/4, one), b.rate(64, n, one), b.rate(64, n, one)}
	}
	client := b.producer().Queue
	one := func() error { _, err := client.EnqueueContext(background, task); return err }
	all := func() error { return client.EnqueueMany(background, slices.Repeat([]*asynq.Task{task}, n))[n-1].Err }
	return []float64{b.rate(1, n/4, one), b.rate(64, n, one), n * b.rate(1, 1, all)}
}
