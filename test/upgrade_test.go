package test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/lastcall/lastcall/test/rig"
)

// released is the commit whose stored data, and running processes, must be met.
const released = "3f65dbb"

// releasedTree returns a folder with that commit's files. Its path is always the
// same, so that Go's cache serves the next build.
func releasedTree(t *testing.T) string {
	dir := filepath.Join(rig.Root(), "bin", "_"+released)
	unpack := exec.Command("sh", "-ec", `git cat-file -e "$1"; [ -d "$0" ] && exit
		mkdir -p "$0.new"; git archive "$1" | tar -x -C "$0.new"; mv "$0.new" "$0"`, dir, released)
	unpack.Dir = rig.Root()
	if out, err := unpack.CombinedOutput(); err != nil && os.Getenv("CI") != "" {
		t.Fatal(err, string(out))
	} else if err != nil {
		t.Skipf("this clone lacks the commit %s: %s", released, out)
	}
	return dir
}

func TestTheUpgradeFromTheFirstRelease(t *testing.T) {
	old := filepath.Join(rig.Dir(t), "old")
	startOld := func(s *site, env ...string) instance {
		port := rig.Port()
		return instance{rig.Start(s.T, s.command(old, port, env...)).Await("INF ready"), port}
	}
	t.Parallel()
	build := exec.Command("go", "build", "-race", "-ldflags=-w", "-o", old, "./app")
	build.Dir = filepath.Join(releasedTree(t), "test")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatal(err, string(out))
	}
	t.Run("what it stored", func(t *testing.T) { testStoredData(newSite(t), startOld) })
	t.Run("side by side", func(t *testing.T) { testSideBySide(newSite(t), startOld) })
	t.Run("one schedule", func(t *testing.T) { testSharedSchedule(newSite(t), startOld) })
}

func testStoredData(s *site, startOld func(*site, ...string) instance) {
	t := s.T
	const schedule = "PING_SCHEDULE=0 0 1 1 *"
	p := startOld(s, schedule)
	ids := map[string]string{}
	submit := func(name, body string) {
		answer := do(p.port, "POST /jobs", body, "Idempotency-Key", name)
		ids[name] = regexp.MustCompile(`"id":"(.*?)"`).FindStringSubmatch(answer)[1]
	}
	await := func(name, text string) {
		rig.Until(t, name+" has "+text, func() bool { return strings.Contains(p.do("GET /jobs/"+ids[name], ""), text) })
	}
	const finished = `{"type":"steps","payload":0}`
	submit("finished", finished)
	submit("failed", `{"type":"worker:ping","payload":{"duration":"1h"},"timeout":"1ms","max_attempts":1}`)
	submit("delayed", `{"type":"worker:ping","run_at":"2999-01-01T00:00:00Z"}`)
	submit("cancelled", `{"type":"worker:ping","run_at":"2999-01-01T00:00:00Z"}`)
	p.do("POST /jobs/"+ids["cancelled"]+"/cancel", "")
	await("finished", "completed")
	await("failed", `"status":"failed"`)
	submit("checkpointed", `{"type":"steps","payload":6}`)
	await("checkpointed", `"status":"running"`)
	p.Term()

	inspector := asynq.NewInspectorFromRedisClient(s.redis)
	rig.Must(t, inspector.PauseQueue("default"))
	p = startOld(s, schedule)
	submit("paused", `{"type":"worker:ping"}`)
	submit("running", `{"type":"worker:ping","queue":"low","payload":{"duration":"6s"}}`)
	await("running", `"status":"running"`)
	p.Await("task began")
	p.Kill()
	p = startOld(s, "SERVICES=api")
	has(t, p.do("POST /jobs", `{"type":"worker:ping","queue":"critical"}`), "202")
	p.Term()
	s.db.MustExec(`DELETE FROM lastcall_workers; UPDATE lastcall_jobs SET started_at = now() - interval '1 hour' WHERE status = 'running';
		UPDATE lastcall_schedules SET last_tick = now() - interval '2 years'`)
	s.redis.ZAdd(t.Context(), "asynq:{low}:lease", redis.Z{Member: "job:" + ids["running"] + ":1", Score: 1})

	p = s.start(schedule)
	await("running", "completed")
	await("paused", `"pending"`)
	await("checkpointed", `"checkpoint":`)
	rig.Must(t, inspector.UnpauseQueue("default"))
	await("checkpointed", `"result":6`)
	await("paused", "completed")
	await("delayed", `"pending"`)
	has(t, p.do("GET /jobs?status=failed", ""), ids["failed"], "deadline exceeded")
	has(t, p.do("GET /jobs/"+ids["failed"]+"/attempts", ""), `"outcome":"failed"`, "ended_at", "deadline exceeded")
	has(t, p.do("GET /jobs/"+ids["finished"]+"/attempts", ""), `"outcome":"completed"`, "ended_at")
	has(t, p.do("GET /jobs/"+ids["running"]+"/attempts", ""), `"outcome":"crashed"`, `"outcome":"completed"`)
	has(t, p.do("GET /jobs?status=cancelled", ""), ids["cancelled"])
	has(t, do(p.port, "POST /jobs", finished, "Idempotency-Key", "finished"), "202", ids["finished"], `"result":0`)
	has(t, run(t, "", s.env, testApp, "status"), "signal: terminated")

	// The tick that was missed, and the jobs that were paused, running and pending.
	rig.Until(t, "all are done", func() bool { return s.count("lastcall_jobs WHERE status = 'completed' AND attempts = 1") == 6 })
	equal(t, "pings begun", strings.Count(p.AwaitCount("task began", 4).Log(), "task began"), 4)
	rig.Until(t, "the deliveries have left Redis", func() bool { return len(s.redis.Keys(t.Context(), "asynq:{*}:t:*").Val()) == 0 })
}

func testSideBySide(s *site, startOld func(*site, ...string) instance) {
	t := s.T
	old := startOld(s)
	const each = 150
	var callers sync.WaitGroup
	load := func(p instance) {
		callers.Go(func() {
			for range each {
				body := `{"type":"worker:ping","payload":{"duration":"100ms"},"max_attempts":1}`
				has(t, p.do("POST /jobs", body), "202")
			}
		})
	}
	load(old)
	old.Await("task began")
	current := s.start()
	load(current)
	callers.Wait()
	rig.Until(t, "all are done", func() bool { return s.count("lastcall_jobs WHERE status = 'completed'") == 2*each })
	for _, p := range []instance{old, current} {
		code, _ := p.Term()
		equal(t, "exit code", code, 0)
	}
	equal(t, "runs", strings.Count(old.Log()+current.Log(), "task began"), 2*each)
	has(t, current.Log(), "task began")
}

func testSharedSchedule(s *site, startOld func(*site, ...string) instance) {
	t := s.T
	const schedule = "PING_SCHEDULE=@every 1s"
	old := startOld(s, schedule)
	// The table has each move of the schedule, whichever release made it.
	s.db.MustExec(`CREATE TABLE moves (tick timestamptz);
		CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO moves VALUES (NEW.last_tick); RETURN NULL; END';
		CREATE TRIGGER note AFTER UPDATE OF last_tick ON lastcall_schedules FOR EACH ROW
			WHEN (NEW.last_tick <> OLD.last_tick) EXECUTE FUNCTION note();
		DELETE FROM lastcall_jobs`)
	awaitTicks := func(what, where string) {
		before := s.count("lastcall_jobs WHERE " + where)
		rig.Until(t, what, func() bool { return s.count("lastcall_jobs WHERE "+where) >= before+2 })
	}
	current := s.start(schedule)
	awaitTicks("it ticks under both", "true")
	old.Term()
	awaitTicks("this release ticks", "headers ->> 'tick' IS NOT NULL")
	old = startOld(s, schedule)
	current.Term()
	awaitTicks("the old one ticks on the new schema", "headers ->> 'tick' IS NULL")
	old.Term()
	equal(t, "schedules", s.count("lastcall_schedules"), 1)
	equal(t, "jobs", s.count("lastcall_jobs"), s.count("(SELECT DISTINCT tick FROM moves) ticks"))
	equal(t, "moves between ticks", s.count("moves WHERE tick <> date_trunc('second', tick)"), 0)
}
