package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/lastcall/lastcall/test/rig"
)

var background = context.Background()

const (
	ready = `"msg":"ready"`
	done  = `"msg":"task completed"`
	token = "bench"
)

func (b *bench) reset() {
	rig.Must(b, b.redis.Client.FlushAll(background).Err())
	b.postgres.DB.MustExec("DROP SCHEMA IF EXISTS public, dbos CASCADE; CREATE SCHEMA public; CHECKPOINT")
}

func (b *bench) env() []string {
	return []string{b.postgres.Env(), b.redis.Env(), "APP_HOST=127.0.0.1", "API_TOKEN=" + token}
}

// start runs a contender's "api" or "worker", with its log going to a file.
func (b *bench) start(c contender, service string, env ...string) *rig.Process {
	program := b.starter
	switch c {
	case river:
		program, service = b.baseline, "river"
	case stock:
		program = b.baseline
	case withMetrics:
		env = append(env, "ADMIN_ADDR="+rig.Addr(rig.Port()))
	}
	return rig.Start(b, rig.Command(slices.Concat(b.env(), []string{"SERVICES=" + service}, env), program)).Await(ready)
}

// A run is a "task completed" line.
type run struct {
	Time     time.Time
	Duration time.Duration
	ID       string `json:"task_id"`
}

func (r run) began() time.Time { return r.Time.Add(-r.Duration) }

// linesOf returns the lines of a process's log that hold text.
func linesOf(p *rig.Process, text string) []string {
	return slices.DeleteFunc(strings.Split(p.Log(), "\n"), func(line string) bool { return !strings.Contains(line, text) })
}

func (b *bench) parse(line string) (r run) {
	rig.Must(b, json.Unmarshal([]byte(line), &r))
	return r
}

// delays returns, sorted and in ms, how long after its mark each task began.
func (b *bench) delays(p *rig.Process, marks map[string]time.Time) (delays []float64) {
	for _, line := range linesOf(p.AwaitCount(done, len(marks)), done) {
		r := b.parse(line)
		id, _, _ := strings.Cut(strings.TrimPrefix(r.ID, "job:"), ":")
		delays = append(delays, ms(r.began().Sub(marks[id])))
	}
	slices.Sort(delays)
	return delays
}

func percentiles(sorted []float64) []float64 {
	return []float64{sorted[len(sorted)/2], sorted[len(sorted)*99/100]}
}

func ms(d time.Duration) float64 { return d.Seconds() * 1000 }

func (b *bench) number(text, pattern string) float64 {
	match := regexp.MustCompile(pattern).FindStringSubmatch(text)
	if match == nil {
		b.Fatal("no", pattern, "in", text)
	}
	n, _ := strconv.ParseFloat(match[1], 64)
	return n
}

func (b *bench) proc(p *rig.Process, file string) string {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", p.Process.Pid, file))
	rig.Must(b, err)
	return string(text)
}

func (b *bench) peakMB(p *rig.Process) float64 {
	return b.number(b.proc(p, "status"), `VmHWM:\s+(\d+)`) / 1024
}
