package main

import (
	"fmt"
	"time"
)

// Variants of ours.
const (
	withMetrics  contender = "with metrics"
	private      contender = "private servers"
	finished     contender = "1M finished"
	heldSnapshot contender = "held snapshot"
	tenConsoles  contender = "ten open consoles"
	fourWorkers  contender = "four workers"
	waiting      contender = "100k waiting"

	noKeys         contender = "no keys"
	millionBlocked contender = "1M blocked"
	noneBlocked    contender = "none blocked"
)

var (
	pair = []contender{ours, stock}
	trio = []contender{ours, stock, river}
)

func working(name string, contenders []contender, w workload) row {
	return row{name, []string{"tasks/s", "peak MB"}, contenders, w.run}
}

func mainRows() []row {
	jobMeasures := []string{"submitted/s", "backlog/s", "completed/s"}
	manyMeasures := []string{"alone/s", "in a transaction/s"}
	return []row{
		working("tasks: concurrency 50", append(trio, withMetrics), workload{tasks: 60_000}),
		working("tasks: concurrency 50, Redis 1 ms away", pair, workload{tasks: 40_000, stockTasks: 1500, delay: time.Millisecond}),
		working("tasks: concurrency 10", pair, workload{tasks: 40_000, concurrency: 10}),
		{"enqueue to start, idle", []string{"p50 ms", "p99 ms"}, trio, pickup},
		{"SIGTERM to exit, idle worker", []string{"ms"}, pair, idleStop},
		{"POST /worker/ping, 64 connections", []string{"requests/s"}, append(pair, withMetrics), hammer("POST /worker/ping")},
		{"enqueue from Go", []string{"1 caller/s", "64 callers/s", "in one call/s"}, pair, enqueueing},
		{"delayed task, start after due", []string{"earliest ms", "latest ms"}, pair, lateness},
		{"idle process", []string{"% CPU", "MB", "Redis commands a second"}, []contender{ours}, idling},
		{"start to ready", []string{"ms"}, []contender{ours, private}, starting},
		{"dev: save to served", []string{"ms", "the build ms", "the rest ms", "go build ms"}, []contender{ours}, saving},
		{"jobs: 64 callers, concurrency 50", jobMeasures, []contender{ours, river}, jobFlow{}.run},
		{"jobs: commit to start", []string{"p50 ms", "p99 ms"}, []contender{ours, river}, commitToStart},
		{"jobs: 64 callers, each in a transaction", jobMeasures, []contender{ours, river}, jobFlow{inTx: true, jobs: 10_000}.run},
		{"jobs: 1 caller", jobMeasures, []contender{ours, river}, jobFlow{callers: 1, jobs: 3000}.run},
		{"jobs: payload 100 KB", jobMeasures, []contender{ours, river}, jobFlow{payload: 100 << 10, jobs: 1000}.run},
		{"jobs: a large table", append(jobMeasures, "slowest page ms"), []contender{ours, finished, waiting}, jobFlow{}.run},
		{"jobs: 100 in a call", manyMeasures, []contender{ours, river}, submittingMany(100)},
		{"jobs: 10,000 in a call", manyMeasures, []contender{ours, river}, submittingMany(10_000)},
		{"children: 100,000 of one parent", []string{"completed/s", "backlog/s"}, []contender{ours, noParent}, gathering(100_000)},
		{"keys: a limit of 2 on 100 keys", []string{"backlog/s"}, []contender{ours, noKeys, partitioned}, limited(100)},
		{"keys: a limit of 2 on 100,000 keys", []string{"backlog/s"}, []contender{ours, noKeys}, limited(100_000)},
		{"steps: jobs of five steps", []string{"backlog/s"}, []contender{ours, partitioned}, fiveSteps},
		{"command line", []string{"version ms", "enqueue ms", "status ms"}, []contender{ours}, commands},
	}
}

func wideRows() []row {
	fleets := []contender{ours, heldSnapshot, fourWorkers}
	rows := []row{
		working("payload 10 KB", pair, workload{tasks: 15_000, payload: 10 << 10}),
		working("payload 1 MB", pair, workload{tasks: 300, payload: 1 << 20}),
		working("backlog 100,000", []contender{ours}, workload{tasks: 100_000}),
		working("backlog 1,000,000", []contender{ours}, workload{tasks: 1_000_000}),
		working("1 queue", pair, workload{tasks: 40_000, queues: 1}),
		working("30 queues", pair, workload{tasks: 30_000, queues: 30}),
		working("handler 10 ms", pair, workload{tasks: 10_000, takes: 10 * time.Millisecond}),
		working("handler 1 s, concurrency 1000", pair, workload{tasks: 5000, takes: time.Second, concurrency: 1000}),
		{"GET /health, 64 connections", []string{"requests/s"}, []contender{ours}, hammer("GET /health")},
		{"GET /worker/status, 64 connections", []string{"requests/s"}, pair, hammer("GET /worker/status")},
		{"jobs: a backlog of 500,000", []string{"jobs/s"}, fleets, jobBacklog(500_000)},
		{"jobs: watched in the console", []string{"jobs/s"}, []contender{ours, tenConsoles}, jobBacklog(300_000)},
		{"jobs: fifty of 16 MB", []string{"peak MB", "limit MB"}, []contender{ours}, largeJobs},
		{"jobs: ten million rows", []string{"status ms", "slowest page ms"}, []contender{ours}, counting},
		{"operators: ten million rows", operatorMeasures(), []contender{ours}, operating},
		{"keys: 100,000 keys beside DBOS", []string{"backlog/s"}, []contender{ours, partitioned}, limited(100_000)},
		{"keys: 200,000 jobs on 100 keys", []string{"jobs/s"}, fleets, limitedInAFleet(100)},
		{"keys: 200,000 jobs on 100,000 keys", []string{"jobs/s"}, fleets, limitedInAFleet(100_000)},
		{"keys: beside a full key", []string{"plain/s", "keyed/s"}, []contender{millionBlocked, noneBlocked}, besideBlocked},
		{"keys: behind another tenant's million", []string{"p50 ms", "p99 ms"}, []contender{ours}, behindTenant},
	}
	for _, n := range []int{1, 1000} {
		rows = append(rows, working(fmt.Sprint("concurrency ", n), pair, workload{tasks: 20_000, concurrency: n}))
	}
	return rows
}
