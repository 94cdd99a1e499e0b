package test

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/lastcall/lastcall/test/rig"
)

// hostile would clear a terminal, forge a line, and turn what follows around.
const hostile = "\x1b[2J\u009b2J\nforged\u202e"

// An incident is a database behind PgBouncer with failed jobs, no process, and no Redis.
type incident struct {
	*testing.T
	server rig.Postgres
	env    []string
}

func newIncident(t *testing.T) incident {
	need(t, "pgbouncer")
	takeTurn(t)
	server := rig.NewPostgres(t, "-c", "fsync=off")
	env := []string{"DATABASE_URL=" + rig.DatabaseURL(server.NewPgBouncer("")), "REDIS_ADDR=127.0.0.1:1", "HEALTH_CHECK_TIMEOUT=30s"}
	i := incident{t, server, env}
	has(t, i.jobs("list"), "exit 1", "older than this build", "migrate")
	has(t, run(t, "", []string{server.Env(), env[1], env[2]}, starter, "migrate"), "exit 0")
	return i
}

func (i incident) jobs(args ...string) string {
	i.Helper()
	return run(i.T, "", i.env, starter, append([]string{"jobs"}, args...)...)
}

// fail adds failed jobs, and returns the ID of one.
func (i incident) fail(n int, jobType, failure string) (id string) {
	rig.Must(i, i.server.DB.Get(&id, `INSERT INTO lastcall_jobs (id, type, queue, payload, max_attempts, timeout_ms, run_at, last_error)
		SELECT lastcall_new_id(), $2, 'default', json_build_object('to', $3::text), 1, 1000, now(), $3
		FROM generate_series(1, $1) RETURNING id`, n, jobType, failure))
	i.server.DB.MustExec(`UPDATE lastcall_jobs SET status = 'failed', finished_at = now(), attempts = 1
		WHERE status = 'pending' AND retried_at IS NULL`)
	return id
}

func TestTheJobsCommandShowsTextAsText(t *testing.T) {
	i := newIncident(t)
	i.fail(250, "mail", "no route")
	id := i.fail(1, "x"+hostile, "a&b"+hostile)
	plain := []string{"!\x1b", "!\u009b", "!\nforged", "!\u202e"}
	has(t, i.jobs("list", "--status", "failed", "--limit", "2"), append(plain, "exit 0", id, `x\x1b[2J`, "mail", "--after")...)
	has(t, i.jobs("failures"), append(plain, "exit 0", "250", "mail", "no route")...)
	has(t, i.jobs("show", id), append(plain, "exit 0", "failed", `"to": "a&b\u001b`, "Run 0, attempt 1: failed", "  forged")...)
	has(t, i.jobs("show", id, "--json"), append(plain, "exit 0", `"state":"failed"`)...)
	has(t, i.jobs("list", "--tenant", "nobody"), `exit 0 There are no jobs of tenant "nobody".`)

	var page struct{ Jobs []struct{ Type string } }
	rig.Must(t, json.Unmarshal([]byte(strings.TrimPrefix(i.jobs("list", "--json", "--limit", "999"), "exit 0 ")), &page))
	equal(t, "jobs listed", len(page.Jobs), 251)
	equal(t, "the first type", page.Jobs[0].Type, "x"+hostile)
}

func TestTheJobsCommandAsksAndTouchesOnlyWhatWasConfirmed(t *testing.T) {
	i := newIncident(t)
	id := i.fail(3, "mail", "no route")
	for args, want := range map[string]string{
		"retry --type mail":              "exit 2|no terminal to ask on; pass --yes",
		"cancel --yes":                   "exit 2|needs an ID, or a filter",
		"cancel --kind 1":                "exit 2|would cancel all failed jobs",
		"cancel --type= --yes":           "exit 2|must not be empty",
		"retry --status completed --yes": "exit 2|to retry many, status must be",
		"retry " + id + " --type mail":   "exit 2|IDs or a filter, not both",
		"show nope":                      "exit 1|nope: no such job",
	} {
		has(t, i.jobs(strings.Fields(args)...), strings.Split(want, "|")...)
	}

	ask := func() (*rig.Process, *os.File) {
		keyboard, device := terminal(t)
		cmd := rig.Command(i.env, starter, "jobs", "retry", "--type", "mail")
		cmd.Stdin = device
		p := rig.Start(t, cmd)
		rig.Until(t, "it asks", func() bool { return strings.Contains(p.Log(), `Retry 3 failed jobs of type "mail"? [y/N]`) })
		return p, keyboard
	}
	p, keyboard := ask()
	fmt.Fprintln(keyboard)
	equal(t, "exit code after Enter", p.Exit(), 1)

	p, keyboard = ask()
	late := i.fail(1, "mail", "no route")
	has(t, i.jobs("retry", id), "exit 0", id+" is now pending")
	fmt.Fprintln(keyboard, "y")
	equal(t, "exit code after yes", p.Exit(), 0)
	has(t, p.Log(), "Retried 2 of 3. Skipped 1 that had changed since.", id)

	has(t, i.jobs("cancel", id, late, "--status", "failed"), "exit 1", late+" is now cancelled", id+": it is no longer failed")
	has(t, i.jobs("cancel", "--queue", "default", "--yes", "--json"), "exit 0", `"phase":"finished","total":3,"done":3`)
}
