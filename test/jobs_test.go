package test

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/lastcall/lastcall/test/rig"
)

func TestAMinuteLongJobOutlastsARestartEveryTenSeconds(t *testing.T) {
	s := newLongSite(t)
	p := s.start()
	has(t, p.do("POST /jobs", `{"type":"steps","payload":60,"max_attempts":1}`), "202")
	done := func() bool {
		return s.count("lastcall_jobs WHERE status = 'completed' AND attempts = 1 AND result::text = '60'") == 1
	}
	for restarts := 0; !rig.Within(10*time.Second, done); restarts++ {
		if code, _ := p.Term(); code != 0 || restarts > 10 {
			t.Fatalf("exit code %d, after %d restarts", code, restarts)
		}
		p = s.start()
	}
}

func TestAJobSurvivesItsSubmitterRedisAndItsWorker(t *testing.T) {
	s := newLongSite(t)
	redis := s.useRedis()
	openGate := s.gateTasks()
	api, doomed := s.start("SERVICES=api"), s.start("SERVICES=worker")
	has(t, api.do("POST /jobs", `{"type":"worker:ping","max_attempts":1}`), "202")
	doomed.Await("task began").Kill()
	openGate()
	redis.Down()
	has(t, api.do("POST /jobs", `{"type":"worker:ping"}`), "202")
	api.do("POST /commit-and-die", "")
	equal(t, "exit code", api.Exit(), 9)

	redis.Up()
	back := time.Now()
	s.start("SERVICES=worker").AwaitCount("task began", 3)
	within(t, "starting all", time.Since(back), 30*time.Second)
	rig.Until(t, "all are done", func() bool { return s.count("lastcall_jobs WHERE status = 'completed' AND attempts = 1") == 3 })
}

func TestTicksGoOnWhenAReplicaIsKilled(t *testing.T) {
	s := newSite(t)
	var replicas []instance
	for range 3 {
		replicas = append(replicas, s.start("SERVICES=worker", "PING_SCHEDULE=@every 3s"))
	}
	for _, p := range replicas {
		ticks := s.count("lastcall_jobs")
		rig.Until(t, "the next tick is done", func() bool { return s.count("lastcall_jobs WHERE status = 'completed'") > ticks })
		p.Kill()
	}
	var seconds []int64
	rig.Must(t, s.db.Select(&seconds, "SELECT floor(extract(epoch FROM started_at) / 3) FROM lastcall_jobs ORDER BY id"))
	for i, second := range seconds {
		equal(t, fmt.Sprint("the period of tick ", i), second, seconds[0]+int64(i))
	}
}

func TestBehindPgBouncerInTransactionMode(t *testing.T) {
	need(t, "pgbouncer")
	s := newSite(t)
	dir, port := rig.Dir(t), rig.Port()
	conf := rig.WriteFile(t, dir, "pgbouncer.ini", "[databases]\npostgres = host=127.0.0.1 user=postgres port="+strconv.Itoa(s.usePostgres().Port)+
		"\n[pgbouncer]\nlisten_addr = 127.0.0.1\nunix_socket_dir =\nauth_type = any\npool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\nlisten_port = "+strconv.Itoa(port))
	rig.Start(t, rig.Demote(t, rig.Command(nil, "pgbouncer", conf))).Await("process up")
	s.env[0] = "DATABASE_URL=" + rig.DatabaseURL(port)

	replicas := []instance{s.launch("PING_SCHEDULE=@every 1s"), s.launch("PING_SCHEDULE=@every 1s"), s.launch()}
	for i, p := range replicas {
		p.Await("INF ready")
		for j := range 20 {
			has(t, do(p.port, "POST /jobs", `{"type":"steps"}`, "Idempotency-Key", fmt.Sprint(i, "/", j)), "202")
			has(t, p.do("POST /jobs", `{"type":"steps"}`), "202")
		}
	}
	rig.Until(t, "all are done", func() bool {
		return s.count("lastcall_jobs WHERE status = 'completed' AND type = 'steps'") == 120 && s.count("lastcall_jobs WHERE type <> 'steps'") > 0
	})
	for _, p := range replicas {
		code, _ := p.Term()
		equal(t, "exit code", code, 0)
		has(t, p.Log(), "!outage", "!ERR")
	}
}
