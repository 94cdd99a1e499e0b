package main

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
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
	return []float64{median(took)}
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

// wordProgram answers every request with a word.
const wordProgram = `package main

import (
	"net/http"
	"os"

	"github.com/lastcall/lastcall/services/app"
)

func main() {
	os.Exit(app.Main(func(a *app.App) error {
		a.Router.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { w.Write([]byte(%q)) })
		return nil
	}))
}
`

// saving times a save under dev until the first answer from the new code, and
// the build's part in that. Last comes a plain go build of such an edit.
func saving(b *bench, _ contender) []float64 {
	dir, port := rig.Module(b), rig.Port()
	save := func() (word string) {
		word = fmt.Sprint(rand.Int64()) // never in the build cache
		rig.WriteFile(b, dir, "main.go", fmt.Sprintf(wordProgram, word))
		return word
	}
	goCommand := func(args ...string) *rig.Process {
		cmd := rig.Command(append(rig.GoEnv(), "LOG_FORMAT=json", fmt.Sprint("APP_PORT=", port)), "go", args...)
		cmd.Dir = dir
		return rig.Start(b, cmd)
	}

	const saves = 7
	var served, built, rest, plain []float64
	for range saves {
		save()
		p := goCommand("build", "-o", filepath.Join(rig.Dir(b), "shop"), ".")
		if p.Exit() != 0 {
			b.Fatal(p.Log())
		}
		plain = append(plain, ms(p.Ended.Sub(p.Began)))
	}

	p := goCommand("run", ".", "dev").Await(ready)
	for range saves {
		time.Sleep(time.Second)
		began := time.Now()
		b.awaitAnswer(port, save())
		took := ms(time.Since(began))
		builds := linesOf(p, `"msg":"build complete"`)
		build := ms(b.parse(builds[len(builds)-1]).Duration)
		served = append(served, took)
		built = append(built, build)
		rest = append(rest, took-build)
	}
	rig.Must(b, syscall.Kill(-p.Process.Pid, syscall.SIGINT)) // go run passes on no signal
	p.Exit()
	return []float64{median(served), median(built), median(rest), median(plain)}
}

// awaitAnswer asks every 5 ms, each time on a new connection.
func (b *bench) awaitAnswer(port int, want string) {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	for began := time.Now(); time.Since(began) < time.Minute; time.Sleep(5 * time.Millisecond) {
		response, err := client.Get("http://" + rig.Addr(port))
		rig.Must(b, err)
		answer, err := io.ReadAll(response.Body)
		rig.Must(b, errors.Join(err, response.Body.Close()))
		if string(answer) == want {
			return
		}
	}
	b.Fatal("the save was never served")
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
