package test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/lastcall/lastcall/test/rig"
)

func (s *site) startWithAdmin(env ...string) (p instance, admin int) {
	admin = rig.Port()
	return s.start(append(env, "ADMIN_ADDR="+rig.Addr(admin))...), admin
}

func TestTheAdminServiceAnswersDuringTheDrain(t *testing.T) {
	s := newSite(t)
	p, admin := s.startWithAdmin("SERVICES=worker", "WORKER_SHUTDOWN_TIMEOUT=1h")
	for path, want := range map[string]string{"/livez": "200", "/readyz": "200", "/": "401", "/metrics": "401", "/debug/pprof/": "401", "/assets/console.js": "401"} {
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
