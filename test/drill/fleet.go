package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"strings"
	"sync/atomic"

	"github.com/hibiken/asynq"

	"github.com/lastcall/lastcall/test/drill/ledger"
	"github.com/lastcall/lastcall/test/rig"
)

// A fleet is nginx, two APIs, two workers and their servers.
type fleet struct {
	*rig.Scope
	program   string
	hasJobs   bool
	postgres  rig.Postgres
	redis     rig.Redis
	ledger    string
	front     int
	direct    bool // front is the program itself
	ports     [2]int
	processes [4]*rig.Process // the APIs, then the workers
	lastID    atomic.Int64

	lastMishap atomic.Pointer[string] // its name
}

// nginx sends a POST to another upstream only if it has not been written yet,
// which leaves refused connections. An upstream is listed once for each try.
const nginxConf = `
daemon off; master_process off; pid nginx.pid; error_log stderr crit;
events { worker_connections 8000; }
http {
	access_log off;
	client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
	upstream api { %s keepalive 64; }
	server {
		listen %s backlog=4096;
		keepalive_requests 1000000;
		location / {
			proxy_pass http://api;
			proxy_http_version 1.1;
			proxy_set_header Connection "";
			proxy_next_upstream error;
		}
	}
}`

// newIdleFleet has only its servers.
func newIdleFleet(s *rig.Scope, program string, hasJobs bool) *fleet {
	f := &fleet{
		Scope: s, program: program, hasJobs: hasJobs, postgres: rig.NewPostgres(s), redis: rig.NewRedis(s, "--appendonly", "yes"),
		ledger: rig.WriteFile(s, rig.Dir(s), "ledger", ""), front: rig.Port(), ports: [2]int{rig.Port(), rig.Port()},
	}
	rig.Must(s, os.WriteFile(ledger.RunsFile(f.ledger), nil, 0o644))
	f.postgres.DB.MustExec("CREATE TABLE counter AS SELECT 0 AS n")
	return f
}

func (f *fleet) env() []string {
	return []string{f.postgres.Env(), f.redis.Env(), "LEDGER=" + f.ledger, "WORKER_CONCURRENCY=25"}
}

func newFleet(s *rig.Scope, program string, hasJobs bool) *fleet {
	f := newIdleFleet(s, program, hasJobs)
	dir := rig.Dir(s)
	for i := range f.processes {
		f.start(i)
	}
	upstreams := strings.Repeat(fmt.Sprintf("server %s max_fails=0; server %s max_fails=0; ", rig.Addr(f.ports[0]), rig.Addr(f.ports[1])), 3)
	conf := rig.WriteFile(s, dir, "nginx.conf", fmt.Sprintf(nginxConf, upstreams, rig.Addr(f.front)))
	rig.Start(s, rig.Command(nil, "nginx", "-e", "stderr", "-p", dir, "-c", conf))
	rig.Until(s, "nginx listens", func() bool {
		conn, err := net.Dial("tcp", rig.Addr(f.front))
		return err == nil && conn.Close() == nil
	})
	return f
}

func (f *fleet) start(i int) {
	env := append(f.env(), "SERVICES=worker")
	if i < len(f.ports) {
		env = append(env, "SERVICES=api", "APP_HOST=127.0.0.1", fmt.Sprint("APP_PORT=", f.ports[i]))
	}
	f.processes[i] = rig.Start(f, rig.Command(env, f.program)).Await(`"msg":"ready"`)
}

func (f *fleet) restart(i int) {
	if code, _ := f.processes[i].Term(); code != 0 {
		log := f.processes[i].Log()
		f.Fatal("a graceful stop gave exit code", code, "after\n", log[max(0, len(log)-2000):])
	}
	f.start(i)
}

func (f *fleet) kill(i int) {
	f.processes[i].Kill()
	f.start(i)
}

// wipeRedis lets a backlog form first, so that there is something to lose.
func (f *fleet) wipeRedis() {
	inspector := asynq.NewInspectorFromRedisClient(f.redis.Client)
	rig.Must(f, inspector.PauseQueue("default"))
	rig.Until(f, "there is a backlog", func() bool {
		var waiting int
		err := f.postgres.DB.Get(&waiting, "SELECT count(*) FROM lastcall_jobs WHERE status = 'pending'")
		return err == nil && waiting > 50
	})
	rig.Must(f, f.redis.Client.FlushAll(context.Background()).Err())
}
