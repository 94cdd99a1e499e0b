package test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/hibiken/asynq"

	"github.com/lastcall/lastcall/test/rig"
)

var screenshots = flag.String("screenshots", "", "a folder for pictures of the dashboard")

func (s *site) startWithAdmin(env ...string) (p instance, admin int) {
	admin = rig.Port()
	return s.start(append(env, "ADMIN_ADDR="+rig.Addr(admin))...), admin
}

func TestTheAdminServiceAnswersDuringTheDrain(t *testing.T) {
	s := newSite(t)
	p, admin := s.startWithAdmin("SERVICES=worker", "WORKER_SHUTDOWN_TIMEOUT=1h")
	for path, want := range map[string]string{"/livez": "200", "/readyz": "200", "/": "401", "/metrics": "401", "/debug/pprof/": "401", "/assets/dashboard.js": "401"} {
		has(t, do(admin, "GET "+path, "", "Authorization", "Bearer wrong")[:3], want)
	}
	s.ping("endless", "2h")
	p.Await("task began").Signal(syscall.SIGTERM)
	p.Await("shutting down worker")
	has(t, do(admin, "GET /readyz", ""), "503")
	has(t, do(admin, "GET /livez", ""), "200")
	has(t, do(admin, "GET /metrics", ""), `lastcall_service_state{service="app/worker",state="draining"} 1`)
}

func TestMetricsAndTheAlertRules(t *testing.T) {
	need(t, "promtool")
	s := newSite(t)
	s.start().Term()
	p, admin := s.startWithAdmin()
	for i := range 3 {
		p.do(fmt.Sprint("GET /jobs/", i), "")
		p.do(fmt.Sprintf("ODD%d /nowhere/%d", i, i), "")
	}
	s.ping("one", "")
	p.Await("task completed")
	var metrics string
	rig.Until(t, "the task is counted", func() bool {
		_, metrics, _ = strings.Cut(do(admin, "GET /metrics", ""), "# HELP")
		return strings.Contains(metrics, `lastcall_task_duration_seconds_count{outcome="completed",type="worker:ping"} 1`)
	})
	has(t, metrics, `go_sql_in_use_connections{db_name="app"}`, `lastcall_last_drain_seconds{service="worker"}`, `lastcall_queue_oldest_seconds{queue="default"}`,
		`_count{method="GET",route="/jobs/{id}",status="404"} 3`, `_count{method="other",route="unmatched",status="404"} 3`, "!nowhere")

	lint := rig.Command(nil, "promtool", "check", "metrics")
	lint.Stdin = strings.NewReader("# HELP" + metrics)
	equal(t, "promtool check metrics", rig.Start(t, lint).Exit(), 0)
	rules := filepath.Join(rig.Root(), "docs/deploy/alerts.yml")
	has(t, run(t, "", nil, "promtool", "check", "rules", rules), "exit 0")
	text, err := os.ReadFile(rules)
	rig.Must(t, err)
	for _, name := range regexp.MustCompile(`lastcall_\w+`).FindAllString(string(text), -1) {
		has(t, metrics, "\n"+name)
	}
}

func TestTheDashboardInChromium(t *testing.T) {
	need(t, "chromium")
	s := newSite(t)
	past := s.start("WORKER_SHUTDOWN_TIMEOUT=2s")
	s.ping("slow", "1h")
	past.Await("task began").Term()
	rig.Must(t, asynq.NewInspectorFromRedisClient(s.redis).DeleteTask("default", "slow"))
	past = s.start("WORKER_SHUTDOWN_TIMEOUT=4s")
	s.ping("brief", "1500ms")
	past.Await("task began").Term()
	p, admin := s.startWithAdmin("PING_SCHEDULE=30 2 * * *")
	has(t, p.do("POST /jobs", `{"type":"worker:ping","payload":{"duration":"1m"},"timeout":"10ms","max_attempts":1}`), "202")
	const markup = `<img src=x onerror="document.title='hacked'">`
	_, err := asynq.NewClientFromRedisClient(s.redis).Enqueue(asynq.NewTask("worker:ping", []byte(markup)), asynq.TaskID("a&b"))
	rig.Must(t, err)

	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	ctx, cancel = chromedp.NewExecAllocator(ctx, append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath("chromium"), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.WSURLReadTimeout(time.Minute))...)
	defer cancel()
	ctx, cancel = chromedp.NewContext(ctx)
	defer cancel()
	act := func(action chromedp.Action[chromedp.Void]) { t.Helper(); rig.Must(t, chromedp.Do(ctx, action)) }
	holds := func(condition string) bool {
		t.Helper()
		result, err := chromedp.Run(ctx, chromedp.Evaluate[bool]("Boolean("+condition+")"))
		rig.Must(t, err)
		return result
	}
	click := func(selector string) { holds(fmt.Sprintf("document.querySelector(%q)?.click()", selector)) }
	until := func(condition string) {
		t.Helper()
		rig.Until(t, condition, func() bool { return holds(condition) })
	}
	shows := func(section, text string) {
		t.Helper()
		until(fmt.Sprintf("document.getElementById(%q).innerText.includes(%q)", section, text))
	}

	act(chromedp.Navigate("http://operator:" + token + "@" + rig.Addr(admin)))
	for section, text := range map[string]string{
		"tree": "scheduler", "instances": "api, worker", "shutdowns": "1 handed back", "jobs": "deadline exceeded", "archived": markup, "schedules": "30 2 * * *",
	} {
		shows(section, text)
	}
	until(`document.images.length == 0 && performance.getEntriesByType("resource").every(r => new URL(r.name).host == location.host)`)

	for name, width := range map[string]int64{"light": 1200, "dark": 390} {
		act(chromedp.EmulateViewport(width, 700))
		_, err := chromedp.Call(ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: name}}})
		rig.Must(t, err)
		until(fmt.Sprintf(`document.documentElement.scrollWidth <= %d && getComputedStyle(document.body).backgroundColor.startsWith("rgb(20,") == %v`, width, name == "dark"))
		if *screenshots != "" {
			picture, err := chromedp.Run(ctx, chromedp.FullScreenshot(100))
			rig.Must(t, err)
			rig.WriteFile(t, *screenshots, "dashboard-"+name+".png", string(picture))
		}
	}

	// By keyboard alone: past the checkbox and two links, to the first queue's button.
	act(chromedp.KeyEvent(kb.Tab + kb.Tab + kb.Tab + kb.Tab + kb.Enter))
	shows("queues", "paused")
	equal(t, "paused in Redis", s.redis.Exists(t.Context(), "asynq:{critical}:paused").Val(), 1)
	act(chromedp.KeyEvent(kb.Enter)) // the focus has outlived the refresh
	until(`!document.getElementById("queues").innerText.includes("paused")`)

	click("#archived button")
	p.AwaitCount("task_id=a&b", 2)
	click("#jobs button")
	p.AwaitCount("task failed", 4)
	rig.Until(t, "the job is cancelled", func() bool {
		click("#jobs button + button")
		return s.count("lastcall_jobs WHERE status = 'cancelled'") == 1
	})

	p.Term()
	shows("notice", "does not answer")
}
