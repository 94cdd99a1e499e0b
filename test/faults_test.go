package test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/redis/go-redis/v9"

	"github.com/lastcall/lastcall/infra/config"
	"github.com/lastcall/lastcall/infra/postgres"
	"github.com/lastcall/lastcall/test/rig"
)

func goroutines(i instance) int {
	n, _ := strconv.Atoi(regexp.MustCompile(`total (\d+)`).FindStringSubmatch(do(i.port+1, "GET /debug/pprof/goroutine?debug=1", ""))[1])
	return n
}

func TestAnOutageAndItsEnd(t *testing.T) {
	for _, fault := range []string{"redis frozen", "redis stopped", "database frozen", "database stopped"} {
		t.Run(fault, func(t *testing.T) {
			s := newSite(t)
			var server *rig.Server
			blame, route, body := `"database":"up","redis":"down"`, "POST /worker/ping", ""
			if strings.HasPrefix(fault, "redis") {
				server = s.useRedis().Server
			} else {
				server = s.usePostgres().Server
				blame, route, body = `"database":"down","redis":"up"`, "POST /jobs", `{"type":"worker:ping"}`
			}
			begin, end := server.Down, func() { server.Up() } // Redis comes back empty
			if strings.HasSuffix(fault, "frozen") {
				begin, end = server.Freeze, server.Thaw
			}
			port := rig.Port()
			p := s.start("HEALTH_CHECK_TIMEOUT=4s", fmt.Sprint("APP_PORT=", port), "ADMIN_ADDR="+rig.Addr(port+1))
			p.port = port
			before, startUp := goroutines(p), len(p.Log())

			begin()
			for range 2 {
				var callers sync.WaitGroup
				for range 25 {
					callers.Go(func() {
						began := time.Now()
						has(t, p.do("GET /health", ""), "503", blame)
						within(t, "/health", time.Since(began), 4*time.Second)
						began = time.Now()
						has(t, p.do(route, body), "503", "Retry-After", "temporarily unavailable")
						within(t, route, time.Since(began), 3*time.Second)
					})
				}
				callers.Wait()
			}
			has(t, p.do("GET /livez", ""), "200 OK")
			rig.Until(t, "no goroutines have piled up", func() bool { return goroutines(p) < before+20 })
			log := p.Log()[startUp:]
			if lines := strings.Count(log, "\n") - strings.Count(log, " request "); lines > 20 {
				t.Error("lines in the log:", lines)
			}

			end()
			ended := time.Now()
			rig.Until(t, "it accepts work", func() bool { return strings.HasPrefix(p.do(route, body), "202") })
			p.Await("task completed")
			within(t, "resuming", time.Since(ended), 5*time.Second)
			has(t, p.do("GET /health", ""), "200 OK")
		})
	}
}

func TestSIGTERMIsBoundedWithBothServersFrozen(t *testing.T) {
	s := newSite(t)
	servers := []*rig.Server{s.useRedis().Server, s.usePostgres().Server}
	s.env = append(s.env, "API_SHUTDOWN_TIMEOUT=1s", "WORKER_SHUTDOWN_TIMEOUT=2s")
	busy := s.start("PING_SCHEDULE=@every 1s")
	s.ping("endless", "1h")
	has(t, busy.do("POST /jobs", `{"type":"worker:ping","payload":{"duration":"1h"}}`), "202")
	go busy.do("GET /sleep?seconds=3600", "")
	busy.Await("task_id=endless").Await("task_id=job:").Await("request began")
	idle := s.start("WORKER_QUEUES=low") // or it might have a tick in hand
	for _, server := range servers {
		server.Freeze()
	}
	starting := s.launch("HEALTH_CHECK_TIMEOUT=1h")
	rig.Until(t, "it connects", func() bool { return catches(starting.Process.Process.Pid) })

	for _, p := range []instance{starting, idle, busy} {
		_, took := p.Term()
		within(t, "the exit", took, 4*time.Second)
		has(t, p.Log(), "database closed", "shutdown complete", "!panic", "!abandoned")
	}
	equal(t, "exit code while starting", starting.Exit(), 0)
	equal(t, "exit code while idle", idle.Exit(), 0)
	has(t, busy.Log(), "could not be handed back", "exit_code=1")
}

func TestWorkThatEndsInAnOutageIsNotRunAgain(t *testing.T) {
	s := newSite(t)
	servers := []*rig.Server{s.useRedis("--appendonly", "yes").Server, s.usePostgres().Server}
	openGate := s.gateTasks()
	p := s.start()
	s.ping("task", "")
	has(t, p.do("POST /jobs", `{"type":"worker:ping"}`), "202")
	p.AwaitCount("task began", 2)
	for _, server := range servers {
		server.Down()
	}
	openGate()
	p.Await("task completed") // the job's line waits for Postgres
	time.Sleep(time.Second)
	for _, server := range servers {
		server.Up()
	}
	rig.Until(t, "both are recorded", func() bool {
		return s.state("task") == "gone" && s.count("lastcall_jobs WHERE status = 'completed'") == 1
	})
	equal(t, "runs", strings.Count(p.Log(), "task began"), 2)
}

func TestRepliesCutHalfway(t *testing.T) {
	s := newSite(t)
	redisProxy, postgresProxy := rig.NewProxy(t, s.useRedis().Port, 0), rig.NewProxy(t, s.usePostgres().Port, 0)
	s.env = []string{"REDIS_ADDR=" + rig.Addr(redisProxy.Port), "DATABASE_URL=" + rig.DatabaseURL(postgresProxy.Port)}
	api := s.start("SERVICES=api")

	cut := redisProxy.CutReply("enqueued", "$1\r\ns")
	has(t, api.do("POST /worker/ping", `{"message":"enqueued"}`), "202")
	<-cut
	equal(t, "pending after a lost enqueue reply", s.redis.LLen(t.Context(), "asynq:{default}:pending").Val(), 1)

	cut = redisProxy.CutReply("", "enqueued")
	worker := s.start("SERVICES=worker")
	<-cut
	has(t, worker.Await("task completed").Log(), "!dead worker") // so with no wait for a lease

	cut = postgresProxy.CutReply("lastcall_trade", "claimed")
	has(t, api.do("POST /jobs", `{"type":"worker:ping","payload":{"message":"claimed"}}`), "202")
	<-cut
	rig.Until(t, "the job is done", func() bool { return s.count("lastcall_jobs WHERE status = 'completed' AND attempts = 1") == 1 })
	has(t, worker.AwaitCount("task completed", 2).Log(), "!dead worker")
	equal(t, "runs", strings.Count(worker.Log(), "task began"), 2)
}

func TestAFetchSlowerThanTheTimeoutGetsThrough(t *testing.T) {
	s := newSite(t)
	proxy := rig.NewProxy(t, s.useRedis().Port, 0)
	proxy.HoldUp("for-large", 3*time.Second)
	s.ping("large", "")
	s.start("REDIS_ADDR=" + rig.Addr(proxy.Port)).Await("task completed")
}

func TestAFullRedisRefusesNewTasksAndLetsOldOnesRun(t *testing.T) {
	s := newSite(t)
	s.ping("old", "")
	rig.Must(t, s.redis.ConfigSet(t.Context(), "maxmemory", "1").Err())
	p := s.start()
	has(t, p.do("POST /worker/ping", ""), "503")
	rig.Until(t, "the old task is done", func() bool { return s.state("old") == "gone" })
}

func TestStartUpNamesAnUnreachableServerAndWarnsOfEviction(t *testing.T) {
	s := newSite(t)
	addr := rig.Addr(rig.Port())
	for setting, want := range map[string]string{
		"DATABASE_URL=postgres://u:hunter2@" + addr + "/d": "cannot reach Postgres at " + addr, "REDIS_URL=redis://:hunter2@" + addr: "cannot reach Redis at " + addr,
	} {
		p := s.launch(setting)
		equal(t, "exit code", p.Exit(), 1)
		has(t, p.Log(), want, "!hunter2")
	}
	rig.Must(t, s.redis.ConfigSet(t.Context(), "maxmemory-policy", "allkeys-lru").Err())
	has(t, s.start().Log(), "WRN redis can evict tasks")
}

func TestTenRedisConnectionsAreEnough(t *testing.T) {
	s := newSite(t)
	s.useRedis("--maxclients", "11") // and one for this test
	p := s.start()
	var callers sync.WaitGroup
	for range 32 {
		callers.Go(func() {
			for range 10 {
				has(t, p.do("POST /worker/ping", "")+p.do("GET /health", "")+p.do("GET /worker/status", ""), "202", "200 OK", "200 OK")
			}
		})
	}
	callers.Wait()
	p.AwaitCount("task completed", 320)
	has(t, s.redis.Info(t.Context(), "stats").Val(), "rejected_connections:0")
}

func TestRedisOverTLS(t *testing.T) {
	s := newSite(t)
	port, cert := s.useRedisOverTLS("--requirepass", "p@ss")
	s.env[1] = "REDIS_URL=rediss://:p%40ss@127.0.0.1:" + port

	untrusting := s.launch()
	equal(t, "exit code", untrusting.Exit(), 1)
	has(t, untrusting.Log(), "unknown authority")
	for _, env := range [][]string{{"REDIS_CA_FILE=" + cert}, {"REDIS_SKIP_VERIFY=true", "DYNO=web.1"}} {
		p := s.start(env...)
		has(t, p.do("POST /worker/ping", ""), "202")
		code, _ := p.Await("task completed").Term()
		equal(t, "exit code", code, 0)
	}
}

func TestSentinelFailover(t *testing.T) {
	s := newSite(t)
	master := s.useRedis("--repl-diskless-sync-delay", "0")
	replica := rig.NewRedis(t, "--replicaof", "127.0.0.1", strconv.Itoa(master.Port))
	rig.Until(t, "it replicates", func() bool { return strings.Contains(replica.Client.Info(t.Context()).Val(), "master_link_status:up") })
	port := rig.Port()
	conf := rig.WriteFile(t, rig.Dir(t), "sentinel.conf", fmt.Sprintf(
		"bind 127.0.0.1\nport %d\nsentinel monitor main 127.0.0.1 %d 1\nsentinel down-after-milliseconds main 3000\nsentinel failover-timeout main 5000\n", port, master.Port))
	sentinel := rig.Start(t, rig.Command(nil, "redis-server", conf, "--sentinel")).Await("+slave")
	s.env[1] = "REDIS_URL=redis://" + rig.Addr(port) + "?master_name=main"

	openGate := s.gateTasks()
	p := s.start()
	s.ping("across", "")
	p.Await("task began")
	s.redis = redis.NewClient(&redis.Options{Addr: rig.Addr(replica.Port)})
	rig.Until(t, "the replica knows", func() bool { return s.state("across") == "active 0" })
	master.Kill()
	openGate()
	sentinel.Await("+switch-master")
	switched := time.Now()
	rig.Until(t, "it accepts tasks", func() bool { return strings.HasPrefix(p.do("POST /worker/ping", ""), "202") })
	rig.Until(t, "the first is acknowledged", func() bool { return s.state("across") == "gone" })
	code, _ := p.AwaitCount("task completed", 2).Term()
	within(t, "resuming", time.Since(switched), 5*time.Second)
	equal(t, "exit code", code, 0)
	equal(t, "runs of the first", strings.Count(p.Log(), "task began task_type=worker:ping task_id=across"), 1)
}

func TestEveryWayOfUsingAFrozenDatabaseEndsWithItsContext(t *testing.T) {
	takeTurn(t)
	server, cfg := rig.NewPostgres(t, "-c", "fsync=off"), config.Defaults()
	cfg.DatabaseURL = rig.DatabaseURL(server.Port) + "&connect_timeout=3600"
	// Each use calls freeze at the point that it is about.
	for name, use := range map[string]func(context.Context, *sqlx.DB, func()) error{
		"connect": func(ctx context.Context, db *sqlx.DB, freeze func()) error {
			db.SetMaxIdleConns(0)
			freeze()
			return db.PingContext(ctx)
		},
		"query": func(ctx context.Context, db *sqlx.DB, freeze func()) error {
			freeze()
			return db.GetContext(ctx, new(int), "SELECT $1::int", 1)
		},
		"begin": func(ctx context.Context, db *sqlx.DB, freeze func()) error {
			freeze()
			return postgres.InTx(ctx, db, func(*sqlx.Tx) error { return nil })
		},
		"commit": func(ctx context.Context, db *sqlx.DB, freeze func()) error {
			return postgres.InTx(ctx, db, func(*sqlx.Tx) error { freeze(); return nil })
		},
		"rollback": func(ctx context.Context, db *sqlx.DB, freeze func()) error {
			return postgres.InTx(ctx, db, func(*sqlx.Tx) error { freeze(); return io.EOF })
		},
	} {
		pool, err := postgres.Open(cfg, nil)
		rig.Must(t, errors.Join(err, pool.DB.Ping()))
		ctx, cancel := context.WithCancel(t.Context())
		thaw := time.AfterFunc(20*time.Second, server.Thaw)
		if err := use(ctx, pool.DB, func() { server.Freeze(); time.AfterFunc(100*time.Millisecond, cancel) }); err == nil || !thaw.Stop() {
			t.Errorf("%s outlasted its context: %v", name, err)
		}
		server.Thaw()
		pool.Close()
	}
}
