package admin

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/lastcall/lastcall/infra/logging"
	"github.com/lastcall/lastcall/infra/postgres"
	"github.com/lastcall/lastcall/infra/redis"
	"github.com/lastcall/lastcall/services/internal/admin/console"
	"github.com/lastcall/lastcall/services/internal/executor"
	"github.com/lastcall/lastcall/services/internal/probes"
)

// Metrics counts what the API and the worker do. /metrics also has all that is
// in Prometheus's default registry, so an application's own metrics appear.
type Metrics struct {
	registry                *prometheus.Registry
	requests, tasks         *prometheus.HistogramVec
	redis                   redis.Client
	pingDatabase, pingRedis func(context.Context) error
	runChecks               func() []probes.Result
}

// NewMetrics returns the metrics of a process with these pools and checks.
func NewMetrics(pg *postgres.Pool, rdb *redis.Pool, runChecks func() []probes.Result) *Metrics {
	m := &Metrics{
		registry: prometheus.NewRegistry(), redis: rdb.App, pingDatabase: pg.Ping, pingRedis: rdb.Ping, runChecks: runChecks,
		requests: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "lastcall_request_duration_seconds", Help: "HTTP requests, by route template.",
			Buckets: []float64{.001, .005, .025, .1, .25, 1, 2.5, 10},
		}, []string{"method", "route", "status"}),
		tasks: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "lastcall_task_duration_seconds", Help: "Runs of tasks and jobs, by type and outcome.",
			Buckets: []float64{.001, .01, .1, 1, 5, 30, 120, 600},
		}, []string{"type", "outcome"}),
	}
	m.registry.MustRegister(m.requests, m.tasks, collectors.NewDBStatsCollector(pg.DB.DB, "app"), collectors.NewDBStatsCollector(pg.Own.DB, "lastcall"))
	return m
}

// CountDroppedLines adds the metric of the log's lost lines.
func (m *Metrics) CountDroppedLines(output *logging.Output) {
	m.registry.MustRegister(prometheus.NewCounterFunc(prometheus.CounterOpts{
		Name: "lastcall_log_lines_dropped_total",
		Help: "Lines of the log that its reader did not take in time.",
	}, func() float64 { return float64(output.Dropped()) }))
}

// Request is an [api.Server]'s Observe.
func (m *Metrics) Request(method, route string, status int, took time.Duration) {
	m.requests.WithLabelValues(method, route, strconv.Itoa(status)).Observe(took.Seconds())
}

// Run counts a run of a task or a job.
func (m *Metrics) Run(handler string, outcome executor.Outcome, took time.Duration) {
	m.tasks.WithLabelValues(handler, outcome.Label()).Observe(took.Seconds())
}

// CountStuckHandlers adds the metric of the worker's stuck handlers.
func (m *Metrics) CountStuckHandlers(worker *executor.Executor) {
	m.registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "lastcall_stuck_handlers",
		Help: "Handlers that still run, though their contexts ended over 5 s ago.",
	}, func() float64 { return float64(worker.Stuck()) }))
}

func (m *Metrics) gatherer(s console.Sources) prometheus.Gatherer {
	state := prometheus.NewRegistry()
	state.MustRegister(collector{s, m})
	return prometheus.Gatherers{prometheus.DefaultGatherer, m.registry, state}
}

// A collector reads the state of things when it is scraped.
type collector struct {
	console.Sources
	*Metrics
}

// A sink takes one sample, with its labels as names and values in turn.
type sink func(kind prometheus.ValueType, name, help string, value float64, labels ...string)

const gauge, counter = prometheus.GaugeValue, prometheus.CounterValue

func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	put := func(kind prometheus.ValueType, name, help string, value float64, labels ...string) {
		named := prometheus.Labels{}
		for i := 0; i < len(labels); i += 2 {
			named[labels[i]] = labels[i+1]
		}
		if m, err := prometheus.NewConstMetric(prometheus.NewDesc("lastcall_"+name, help, nil, named), kind, value); err == nil {
			out <- m
		}
	}
	put(gauge, "build_info", "The program's version.", 1, "version", c.Version)
	for _, s := range c.Tree() {
		put(gauge, "service_state", "1 for the state that a service is in.", 1, "service", s.Path, "state", string(s.State))
		put(counter, "service_restarts_total", "Restarts of a service.", float64(s.Restarts), "service", s.Path)
	}
	pool := c.redis.PoolStats()
	put(gauge, "redis_connections", "Connections in the application's Redis pool.", float64(pool.TotalConns))
	put(counter, "redis_pool_timeouts_total", "Calls that got no Redis connection in time.", float64(pool.Timeouts))

	ctx, cancel := context.WithTimeout(context.Background(), c.Timeout)
	defer cancel()
	up := func(server string, err error) {
		put(gauge, "server_up", "Whether a server answered this scrape, and takes writes.", oneIf(err == nil), "server", server)
	}
	var all sync.WaitGroup
	all.Go(func() { up("redis", c.pingRedis(ctx)) })
	all.Go(func() { c.queues(ctx, put) })
	all.Go(func() { c.checks(put) })
	all.Go(func() { c.schedules(ctx, put) })
	up("database", errors.Join(c.drains(ctx, put), c.pingDatabase(ctx)))
	all.Wait()
}

func (c collector) checks(put sink) {
	for _, result := range c.runChecks() {
		put(gauge, "check_up", "Whether a check of the program's passed.", oneIf(result.Err == nil), "check", result.Name)
	}
}

func (c collector) schedules(ctx context.Context, put sink) {
	if counts, err := c.Jobs.CountSchedules(ctx); err == nil {
		put(gauge, "schedules_stored", "Schedules that were put at run time.", float64(counts.Stored))
		put(gauge, "schedules_stuck", "Stored schedules that cannot fire, or are a minute late.", float64(counts.Stuck))
	}
}

// queues leaves out what it cannot know while a server is away.
func (c collector) queues(ctx context.Context, put sink) {
	all := c.Backlog.Read(ctx)
	if all.RedisErr == nil {
		put(gauge, "workers", "Live workers on this Redis.", float64(all.Workers))
	}
	for _, q := range all.Queues {
		count := func(name, help string, states map[string]int) {
			for state, n := range states {
				put(gauge, name, help, float64(n), "queue", q.Name, "state", state)
			}
		}
		if all.RedisErr == nil {
			count("queue_tasks", "Tasks in a queue, by state.", map[string]int{
				"pending": q.Pending, "active": q.Active, "scheduled": q.Scheduled, "retry": q.Retry, "archived": q.Archived,
			})
			put(gauge, "queue_paused", "Whether a queue is paused.", oneIf(q.Paused), "queue", q.Name)
		}
		if jobs := q.Jobs; jobs != nil {
			count("queue_jobs", "Jobs in a queue, by state.", map[string]int{
				"waiting": jobs.Waiting, "running": jobs.Running, "scheduled": jobs.Scheduled,
				"retrying": jobs.Retrying, "failed": jobs.Failed, "held": jobs.Held,
			})
		}
		put(gauge, "queue_oldest_seconds", "How long the next task or job has waited.", q.LongestWait(), "queue", q.Name)
		put(gauge, "queue_unserved", "Whether work waits that no live worker takes.", oneIf(q.Unserved), "queue", q.Name)
	}
}

func (c collector) drains(ctx context.Context, put sink) error {
	ended, err := c.History.Ended(ctx, "", 100)
	if err != nil {
		return err
	}
	died, worst := 0, map[string]float64{}
	for _, i := range ended {
		recent := time.Since(i.SeenAt) < time.Hour
		if i.Shutdown == nil {
			died += int(oneIf(recent))
			continue
		}
		for _, d := range i.Shutdown.Drains {
			if _, seen := worst[d.Service]; !seen {
				put(gauge, "last_drain_seconds", "How long a service's latest drain took, in any instance.", d.Seconds, "service", d.Service)
				put(gauge, "last_drain_timeout_ratio", "The share of its timeout that a service's latest drain took.", d.Share(), "service", d.Service)
			}
			worst[d.Service] = max(worst[d.Service], d.Share()*oneIf(recent))
		}
	}
	for service, share := range worst {
		put(gauge, "worst_drain_timeout_ratio", "The largest share of its timeout that a drain took in the last hour.", share, "service", service)
	}
	put(gauge, "instances_died", "Instances that ended with no report in the last hour.", float64(died))
	return nil
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
