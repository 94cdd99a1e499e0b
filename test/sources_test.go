package test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/lastcall/lastcall/test/rig"
)

// addJobs stores pings that take so long, and have one attempt.
func (s *site) addJobs(n int, duration string) {
	s.db.MustExec(`INSERT INTO lastcall_jobs (id, type, queue, payload, max_attempts, timeout_ms, run_at)
		SELECT gen_random_uuid(), 'worker:ping', 'default', json_build_object('duration', $2::text), 1, 3600000, now()
		FROM generate_series(1, $1)`, n, duration)
}

func TestTasksGoOnWithoutPostgres(t *testing.T) {
	for _, fault := range []string{"frozen", "stopped"} {
		t.Run(fault, func(t *testing.T) {
			s := newSite(t)
			server := s.usePostgres()
			p := s.start("WORKER_CONCURRENCY=2")
			s.addJobs(1000, "20ms")
			p.Await("task completed")
			map[string]func(){"frozen": server.Freeze, "stopped": server.Down}[fault]()
			began := time.Now()
			for i := range 20 {
				s.ping(fmt.Sprint("task", i), "")
			}
			p.AwaitCount("request_id=for-task", 20)
			within(t, "the tasks", time.Since(began), time.Second)
		})
	}
}

func TestJobsGoOnWithoutRedis(t *testing.T) {
	s := newLongSite(t)
	server := s.useRedis()
	p := s.start("WORKER_CONCURRENCY=3")
	s.addJobs(1, "45s") // longer than a task's lease
	p.Await("task began")
	for i := range 200 {
		s.ping(fmt.Sprint("task", i), "20ms")
	}
	server.Freeze()
	for range 20 {
		has(t, p.do("POST /jobs", `{"type":"worker:ping","max_attempts":1}`), "202")
	}
	completed := func() int { return s.count("lastcall_jobs WHERE status = 'completed' AND delivery = 1") }
	equal(t, "the short jobs ran", rig.Within(20*time.Second, func() bool { return completed() == 20 }), true)
	rig.Until(t, "the long one has ended", func() bool { return s.count("lastcall_jobs WHERE status = 'running'") == 0 })
	equal(t, "jobs completed in one run", completed(), 21)
}

func TestAWorkerCutOffFromPostgresLetsGoBeforeAnotherTakesOver(t *testing.T) {
	s := newLongSite(t)
	link := rig.NewLink(t, s.usePostgres().Port)
	cutOff := s.start("SERVICES=worker", "DATABASE_URL="+rig.DatabaseURL(link.Port))
	s.db.MustExec(`INSERT INTO lastcall_jobs (id, type, queue, payload, max_attempts, timeout_ms, run_at)
		VALUES (gen_random_uuid(), 'endless', 'default', 'null', 1, 3600000, now())`)
	cutOff.Await("endless began")
	healthy := s.start()
	link.Move(rig.Port())
	link.Forget(rig.Swallow)

	for range 20 {
		has(t, healthy.do("POST /jobs", `{"type":"worker:ping"}`), "202")
	}
	healthy.AwaitCount("task completed", 20)
	has(t, healthy.Log(), "!endless began")

	healthy.Await("endless began")
	has(t, cutOff.Log(), "endless ended", "Postgres has been away")
	equal(t, "jobs on their first attempt", s.count("lastcall_jobs WHERE attempts = 1"), 21)
}

func TestOnlyTheWorkThatKillsItsProcessFails(t *testing.T) {
	const innocents = 9
	t.Run("jobs", func(t *testing.T) {
		s := newLongSite(t)
		s.start().Term()
		s.addJobs(innocents, "1s")
		s.db.MustExec(`INSERT INTO lastcall_jobs (id, type, queue, payload, max_attempts, timeout_ms, run_at)
			VALUES (gen_random_uuid(), 'deadly', 'default', 'null', 1, 3600000, now())`)
		s.restartUntil(func() bool { return s.count("lastcall_jobs WHERE finished_at IS NULL") == 0 }, func() {
			s.db.MustExec("DELETE FROM lastcall_workers; UPDATE lastcall_jobs SET started_at = now() - interval '1 hour'")
		})
		equal(t, "innocent jobs completed", s.count("lastcall_jobs WHERE status = 'completed' AND attempts = 1"), innocents)
		equal(t, "guilty jobs failed", s.count("lastcall_jobs WHERE type = 'deadly' AND last_error LIKE '%died 5 times%'"), 1)
	})
	t.Run("tasks", func(t *testing.T) {
		s := newLongSite(t)
		for i := range innocents {
			s.ping(fmt.Sprint(i), "1s")
		}
		_, err := asynq.NewClientFromRedisClient(s.redis).Enqueue(asynq.NewTask("deadly", nil), asynq.TaskID("deadly"))
		rig.Must(t, err)
		var q *asynq.QueueInfo
		s.restartUntil(func() bool {
			q, err = asynq.NewInspectorFromRedisClient(s.redis).GetQueueInfo("default")
			return err == nil && q.Size == q.Archived
		}, func() {
			const leases = "asynq:{default}:lease"
			for _, id := range s.redis.ZRange(t.Context(), leases, 0, -1).Val() {
				s.redis.ZAdd(t.Context(), leases, redis.Z{Member: id, Score: 1})
			}
		})
		equal(t, "tasks archived", q.Archived, 1)
		equal(t, "the guilty one", s.state("deadly"), "archived 0")
	})
}

// restartUntil is a launcher for a worker that keeps dying. After each death
// skipTheWait makes what the worker held look long abandoned.
func (s *site) restartUntil(done func() bool, skipTheWait func()) {
	for !done() {
		p := s.launch("SERVICES=worker")
		rig.Until(s.T, "it dies, or all is done", func() bool { return p.Exited() || done() })
		if p.Exited() && !strings.Contains(p.Log(), "a deadly payload") {
			s.Fatal("it died of something else")
		}
		skipTheWait()
	}
}

func TestAPauseOutlastsRedis(t *testing.T) {
	s := newSite(t)
	server := s.useRedis()
	p := s.start()
	rig.Must(t, asynq.NewInspectorFromRedisClient(s.redis).PauseQueue("default"))
	rig.Must(t, s.redis.ConfigResetStat(t.Context()).Err())
	rig.Until(t, "the idle worker has read the pause", func() bool {
		return regexp.MustCompile(`cmdstat_mget:calls=([2-9]|\d\d)`).MatchString(s.redis.Info(t.Context(), "commandstats").Val())
	})
	server.Down()
	has(t, p.do("POST /jobs", `{"type":"worker:ping"}`), "202")
	has(t, p.do("POST /jobs", `{"type":"worker:ping","queue":"low"}`), "202")
	p.Await("task completed")
	equal(t, "jobs held", s.count("lastcall_jobs WHERE queue = 'default' AND delivery = 0"), 1)
}
