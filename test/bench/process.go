package main

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hibiken/asynq"

	"github.com/lastcall/lastcall/test/rig"
)

func idleStop(b *bench, c contender) []float64 {
	var took []float64
	for range 7 {
		p := b.start(c, "worker")
		time.Sleep(time.Second + rand.N(2*time.Second))
		_, d := p.Term()
		took = append(took, ms(d))
	}
	slices.Sort(took)
	return took[3:4]
}

// hammer has wrk send one request for three seconds.
func hammer(request string) func(*bench, contender) []float64 {
	method, path, _ := strings.Cut(request, " ")
	return func(b *bench, c contender) []float64 {
		for _, name := range []string{"critical", "default", "low"} {
			b.rate(1, 100, func() error {
				_, err := asynq.NewClientFromRedisClient(b.redis.Client).Enqueue(pingTask(0, 0), asynq.Queue(name))
				return err
			})
		}
		port := rig.Port()
		b.start(c, "api", fmt.Sprint("APP_PORT=", port))
		script := fmt.Sprintf("wrk.method = %q\nwrk.headers.Authorization = 'Bearer %s'\n", method, token)
		if method == "POST" {
			script += `wrk.body = '{"message":"hi"}'`
		}
		wrk := rig.Start(b, rig.Command(nil, "wrk", "-t1", "-c64", "-d3s", "-s", rig.WriteFile(b, rig.Dir(b), "request.lua", script), "http://"+rig.Addr(port)+path))
		if wrk.Exit() != 0 || strings.Contains(wrk.Log(), "Non-2xx") {
			b.Fatal(wrk.Log())
		}
		return []float64{b.number(wrk.Log(), `Requests/sec:\s+([\d.]+)`)}
	}
}

// idling counts the commands that scripts run, too.
func idling(b *bench, c contender) []float64 {
	p := b.start(c, "api,worker", fmt.Sprint("APP_PORT=", rig.Port()))
	sample := func() (cpu, commands float64) {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*", p.Process.Pid))
		for _, thread := range threads {
			cpu += b.number(b.proc(p, "task/"+filepath.Base(thread)+"/schedstat"), `^(\d+)`) / 1e9
		}
		return cpu, b.number(b.redis.Client.Info(background, "stats").Val(), `total_commands_processed:(\d+)`)
	}
	time.Sleep(time.Second)
	cpu, commands := sample()
	time.Sleep(10 * time.Second)
	cpuAfter, commandsAfter := sample()
	return []float64{(cpuAfter - cpu) * 10, b.peakMB(p), (commandsAfter - commands) / 10}
}

// starting times a second start, as the first creates the tables.
func starting(b *bench, c contender) []float64 {
	env := b.env()
	if c == private {
		env = []string{"LOG_FORMAT=json", "DATA_DIR=" + filepath.Join(rig.Dir(b), "data")}
	}
	var took time.Duration
	for range 2 {
		p := rig.Start(b, rig.Command(append(env, fmt.Sprint("APP_PORT=", rig.Port())), b.starter)).Await(ready)
		took = b.parse(linesOf(p, ready)[0]).Time.Sub(p.Began)
		p.Term()
	}
	return []float64{ms(took)}
}

func commands(b *bench, c contender) (took []float64) {
	b.start(c, "worker")
	for _, args := range [][]string{{"version"}, {"enqueue", "worker:ping"}, {"status"}} {
		p := rig.Start(b, rig.Command(b.env(), b.starter, args...))
		if p.Exit() != 0 {
			b.Fatal(p.Log())
		}
		took = append(took, ms(p.Ended.Sub(p.Began)))
	}
	return took
}
