package test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/lastcall/lastcall/test/rig"
)

// run returns the exit code, a space and the output of a command in a folder.
func run(t *testing.T, dir string, env []string, program string, args ...string) string {
	t.Helper()
	cmd := rig.Command(env, program, args...)
	cmd.Dir = dir
	p := rig.Start(t, cmd)
	return fmt.Sprint("exit ", p.Exit(), " ", p.Log())
}

const reportNotStored = "the shutdown report was not stored"

// storedItsReport is false if the machine was too slow: an exit waits under a second for that.
func storedItsReport(p *rig.Process) bool {
	return !strings.Contains(p.Log(), reportNotStored)
}

func TestUsageAndBadSettings(t *testing.T) {
	takeTurn(t)
	servers := "DATABASE_URL=postgres://u:hunter2@127.0.0.1:1/d REDIS_URL=redis://:hunter2@127.0.0.1:1 "
	for _, c := range []struct{ env, args, want string }{
		{"", "help", "exit 0|Usage: myapp|!lastcall exec"},
		{"", "status --help", "exit 0|Usage: myapp"},
		{"", "version", "exit 0 myapp "},
		{servers + "API_TOKEN=hunter2", "config", "exit 0|APP_ENV=production|postgres://u:xxxxx@|!hunter2"},
		{"", "serve", `exit 2|unknown command "serve"`},
		{"", "run --port 1", "exit 2|takes no arguments"},
		{"", "enqueue", "exit 2|wrong number"},
		{"", "exec", "exit 2|needs a command"},
		{"", "status", "exit 1|no runner is up"},
		{"LOG_LEVEL=loud", "", "exit 2|LOG_LEVEL|!DATABASE_URL"},
		{"SERVICES=web", "config", "exit 2|unknown service"},
		{servers + "SERVICES=web", "", "exit 2|api, worker"},
		{servers + "PING_SCHEDULE=often", "", "exit 2|not a cron spec"},
		{"DATABASE_URL=postgre://u:hunter2@h/d REDIS_URL=redis://:hunter2@h?x=1 LOG_LEVEL=loud", "", "exit 2|LOG_LEVEL:|DATABASE_URL:|REDIS_URL:|!hunter2"},
		{"PATH=/nowhere DATABASE_URL=postgres://127.0.0.1:1/d APP_ENV=development", "", "exit 1|redis-server is not installed|apt-get install"},
	} {
		has(t, run(t, "", strings.Fields(c.env), testApp, strings.Fields(c.args)...), strings.Split(c.want, "|")...)
	}
}

func TestDevelopmentWithNothingConfigured(t *testing.T) {
	for _, who := range []string{"this user", "an ordinary user"} {
		t.Run(who, func(t *testing.T) {
			takeTurn(t)
			home := rig.Dir(t)
			dir := filepath.Join(home, strings.Repeat("a long name's ", 12))
			rig.Must(t, os.Mkdir(dir, 0o700))
			port := rig.Port()
			env := []string{fmt.Sprint("PORT=", port), "PATH=/usr/bin:/bin", "PGHOSTADDR=127.0.0.2"}
			launch := func(extra []string, args ...string) *rig.Process {
				cmd := rig.Command(append(extra, env...), starter, args...)
				if cmd.Dir = dir; who == "an ordinary user" {
					rig.Demote(t, cmd, dir)
				}
				return rig.Start(t, cmd)
			}
			command := func(args ...string) string {
				p := launch(nil, args...)
				return fmt.Sprint("exit ", p.Exit(), " ", p.Log())
			}

			first := launch([]string{"SERVICES=api"}).Await("INF ready")
			has(t, command(), "exit 1", "another runner is using the data folder")
			has(t, command("health"), "exit 0 healthy")
			has(t, command("enqueue", "worker:ping", `{"request_id":"kept"}`, "--queue", "low"), "exit 0")
			has(t, command("enqueue", "worker:pong"), "exit 2", "unknown task type")
			has(t, do(port, "POST /jobs", `{"type":"worker:ping"}`), "202")
			has(t, command("status"), "exit 0", "INSTANCE", "api", "QUEUE", "low       1")
			sockets, err := os.Stat(filepath.Join(dir, ".lastcall", "sockets"))
			rig.Must(t, err)
			equal(t, "the sockets' folder", sockets.Mode().Perm(), 0o700)

			twin := rig.Dir(t) // a copy of the project
			rig.Must(t, exec.Command("sh", "-c", `mkdir "$1/.lastcall" && cp -P "$0/.lastcall/sockets" "$1/.lastcall"`, dir, twin).Run())
			has(t, run(t, twin, nil, starter, "status"), "exit 1", "no runner is up")
			has(t, run(t, twin, []string{"DATABASE_URL=unused"}, starter, "exec", "true"), "exit 0")
			has(t, command("health"), "exit 0")
			if who == "an ordinary user" && os.Geteuid() == 0 {
				has(t, run(t, dir, nil, starter), "exit 1", "belongs to the user")
			}

			servers := first.Descendants()
			first.Signal(syscall.SIGKILL)
			first.Exit()
			second := launch(nil).AwaitCount("task completed", 2).Await("request_id=kept")
			rig.Until(t, "no orphan is left", func() bool { return !slices.ContainsFunc(servers, rig.Alive) })
			servers = second.Descendants()
			rig.Must(t, syscall.Kill(-second.Process.Pid, syscall.SIGINT)) // as a terminal does
			equal(t, "exit code", second.Exit(), 0)
			equal(t, "a server is left", slices.ContainsFunc(servers, rig.Alive), false)

			answer := command("exec", "--", "sh", "-c", `"$0" status; echo $APP_ENV; exit 7`, starter)
			has(t, answer, "exit 7", "QUEUE", "development")
			if storedItsReport(second) {
				has(t, answer, "signal: interrupt", "worker: stopped")
			}
			has(t, command("health"), "exit 1")
		})
	}
}

func TestMigrateWhenStartUpDoesNot(t *testing.T) {
	s := newSite(t)
	p := s.launch("MIGRATE_ON_START=false")
	equal(t, "exit code", p.Exit(), 1)
	has(t, p.Log(), "run the migrate command")
	has(t, run(t, "", s.env, testApp, "migrate"), "exit 0", "migration applied")
	s.start("MIGRATE_ON_START=false")
}

func TestOperatorsSeeAJobThatIsHeld(t *testing.T) {
	s := newSite(t)
	p, admin := s.startWithAdmin()
	for range 2 {
		has(t, p.do("POST /jobs", `{"type":"endless","payload":{},"in_order":"k"}`), "202")
	}
	p.Await("endless began")
	for path, want := range map[string]string{
		"/metrics": `lastcall_queue_jobs{queue="default",state="held"} 1`,
		"/":        "<dt>Held<dd>1<",
	} {
		rig.Until(t, path+" has "+want, func() bool { return strings.Contains(do(admin, "GET "+path, ""), want) })
	}
	words := strings.Join(strings.Fields(s.run("status")), " ")
	has(t, words, "OLDEST HELD", "default 0 1 0 0 0 0s 1")
}

func TestTheHistoryKeepsEachShutdownAndEachDeath(t *testing.T) {
	s := newSite(t)
	killed := s.start("SERVICES=api")
	rig.Until(t, "it is on record", func() bool { return s.count("lastcall_instances") == 1 })
	killed.Kill()
	s.db.MustExec("UPDATE lastcall_instances SET seen_at = seen_at - interval '1 minute'")

	var hurried, failed instance
	s.ping("endless", "1h")
	rig.Until(t, "a drain's report is stored", func() bool {
		hurried = s.start("WORKER_SHUTDOWN_TIMEOUT=1s")
		hurried.Await("task began").Term()
		return storedItsReport(hurried.Process)
	})
	rig.Until(t, "a failed start's report is stored", func() bool {
		port := rig.Port()
		failed = s.launch(fmt.Sprint("APP_PORT=", port), "ADMIN_ADDR="+rig.Addr(port))
		equal(t, "exit code", failed.Exit(), 1)
		return storedItsReport(failed.Process)
	})

	var status struct {
		Shutdowns []struct {
			Name, State string
			Shutdown    struct {
				Cause  string
				Drains []struct {
					Service, Outcome string
					Cut              int
				}
			}
		}
	}
	rig.Must(t, json.Unmarshal([]byte(strings.TrimPrefix(s.run("status", "--json"), "exit 0")), &status))
	var history string
	for _, ended := range status.Shutdowns {
		_, pid, _ := strings.Cut(ended.Name, ":")
		history += fmt.Sprintf("pid %s %s %v\n", pid, ended.State, ended.Shutdown)
	}
	pid := func(i instance) string { return fmt.Sprint("pid ", i.Process.Process.Pid) }
	has(t, history,
		pid(failed)+" stopped {", " []}\n", // it has no drains to tell of
		pid(hurried)+" stopped {signal: terminated [{api stopped 0} {worker timed out 1}]}\n",
		pid(killed)+" died { []}\n")
}
