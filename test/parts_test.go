package test

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lib/pq"
	"golang.org/x/sys/unix"

	"github.com/lastcall/lastcall/test/rig"
)

func newPartsSite(t *testing.T) *site {
	t.Helper()
	s := newSite(t)
	s.env = append(s.env, "PARTS=1", "LOG_FORMAT=text")
	return s
}

// behindSidecar leaves the test app no way to the servers but its sidecar.
func (s *site) behindSidecar() {
	database, err := url.Parse(strings.TrimPrefix(s.env[0], "DATABASE_URL="))
	rig.Must(s.T, err)
	way, query := filepath.Join(rig.Dir(s.T), "way"), database.Query()
	redisDir := filepath.Dir(strings.TrimPrefix(s.env[1], "REDIS_URL=unix://"))
	s.env = append(s.env, "SIDECAR="+way, "POSTGRES_DIR="+query.Get("host"), "REDIS_DIR="+redisDir)
	query.Set("host", way+"/postgres")
	database.RawQuery = query.Encode()
	s.env[0], s.env[1] = "DATABASE_URL="+database.String(), "REDIS_URL=unix://"+way+"/redis/redis.sock"
}

func (s *site) run(args ...string) string {
	s.Helper()
	return run(s.T, "", s.env, testApp, args...)
}

func TestASidecarOutlastsTheDrainThatCtrlCBegins(t *testing.T) {
	s := newPartsSite(t)
	s.behindSidecar()
	p := s.start("SERVICES=worker")
	has(t, p.Log(), "worst_case_drain=42s")
	has(t, s.run("status"), "exit 0", "INSTANCE", "!client closed") // through the live one's sidecar
	has(t, s.run("enqueue", "worker:ping", `{"duration":"1s"}`), "exit 0", "!client closed")

	family := p.Await("task began").Descendants()
	rig.Must(t, syscall.Kill(-p.Process.Process.Pid, syscall.SIGINT)) // as a terminal does
	equal(t, "exit code", p.Exit(), 0)
	has(t, p.Log(), "task completed", "database closed", "sidecar got SIGTERM", "client closed", "shutdown complete",
		`client="stopped in`, `proxy="stopped in`, "!SIGINT")
	equal(t, "a process is left", slices.ContainsFunc(family, rig.Alive), false)
}

func TestWhichCommandsStartASidecar(t *testing.T) {
	s := newPartsSite(t)
	s.behindSidecar()
	for _, args := range []string{"migrate", "migrate status", "add-user", "status", "enqueue worker:ping", "migrate down --yes"} {
		has(t, s.run(strings.Fields(args)...), "exit 0", "sidecar got SIGTERM", "client closed")
	}
	for args, code := range map[string]string{"help": "exit 0", "config": "exit 0", "health": "exit 1", "ad-user": "exit 2"} {
		has(t, s.run(args), code, "!sidecar", "!client closed")
	}
	s.env = append(s.env, "SHUTDOWN_GRACE_PERIOD=30s")
	has(t, s.run("config"), "WORKER_SHUTDOWN_TIMEOUT=18s")
}

func TestACommandSaysWhichResourceItWaitsFor(t *testing.T) {
	s := newPartsSite(t)
	p := rig.Start(t, rig.Command(append(s.env, "PARTS=unready"), testApp, "wait"))
	code, _ := p.Await("still starting service=tunnel").Term()
	equal(t, "exit code", code, 1)
	has(t, p.Log(), "client closed", "myapp: interrupted", "!waiting")
}

func TestHealthHasTheProgramsChecks(t *testing.T) {
	s := newPartsSite(t)
	fault := filepath.Join(rig.Dir(t), "fault")
	s.env = append(s.env, "DISK_FAULT="+fault)
	p := s.start()
	health := func(env ...string) string { return run(t, "", slices.Concat(s.env, env), testApp, "health") }
	live := []string{fmt.Sprint("PORT=", p.port), "DISK_FAULT="} // so only the live process can know
	has(t, health(live...), "exit 0 healthy")
	has(t, health("SERVICES=worker"), "exit 0 healthy")

	rig.Must(t, os.WriteFile(fault, nil, 0o600))
	has(t, health(live...), "exit 1", "the check disk is down")
	has(t, health("SERVICES=worker"), "exit 1", "the check disk is down: the disk is full") // with no process to ask
}

func TestHelpAndUnknownCommandsInAnyState(t *testing.T) {
	takeTurn(t)
	dir := rig.Dir(t)
	for _, c := range []struct{ env, args, want string }{
		{"PARTS=1", "help", "exit 0|supervise|migrate new NAME|Commands of myapp|add-user  |add a user|!setup failed"},
		{"PARTS=1 LOG_LEVEL=loud", "--help", "exit 0|add-user|!setup failed"},
		{"PARTS=1 DATABASE_URL=postgre://h REDIS_URL=x SERVICES=web", "help", "exit 0|add-user|!setup failed"},
		{"PARTS=1 SERVICES=web", "help", "exit 0|add-user|!setup failed"},
		{"PARTS=broken", "help", "exit 0|migrate|add-user|BUCKET is required"},
		{"PARTS=1", "ad-user", `exit 2|unknown command "ad-user"|!setup`},
		{"PARTS=1 LOG_LEVEL=loud", "ad-user", `exit 2|unknown command "ad-user"|!LOG_LEVEL`},
		{"PARTS=1 DATA_DIR=/dev/null/data", "ad-user", `exit 2|unknown command "ad-user"|!DATA_DIR`},
		{"PARTS=broken", "ad-user", `exit 2|unknown command "ad-user"|BUCKET`},
		{"PARTS=1 LOG_LEVEL=loud", "add-user", "exit 2|LOG_LEVEL|!unknown"},
		{"PARTS=broken " + strings.Join(unusedServers, " "), "add-user", "exit 2|BUCKET|!unknown"},
		{"PARTS=1", "migrate sideways", "exit 2|status, new, down"},
		{"PARTS=1", "migrate down --help", "exit 0|migrate down [--yes]"},
		{"PARTS=1", "migrate down", "exit 2|no terminal|--yes"},
	} {
		has(t, run(t, dir, strings.Fields(c.env), testApp, strings.Fields(c.args)...), strings.Split(c.want, "|")...)
	}
	left, err := os.ReadDir(dir)
	rig.Must(t, err)
	equal(t, "files left", fmt.Sprint(left), "[]")
}

func TestACommandOwnsItsOutputAndExitCode(t *testing.T) {
	s := newPartsSite(t)
	cmd := rig.Command(s.env, testApp, "add-user", "--name", "ada")
	stdout, err := cmd.Output()
	rig.Must(t, err)
	equal(t, "stdout", string(stdout), "users: 1\n")
	equal(t, "users", s.count("users WHERE name = 'ada'"), 1)

	has(t, s.run("add-user", "--help"), "exit 0", "the user's name")
	has(t, s.run("end", "7"), "exit 7", "client closed", "!myapp:")
	has(t, s.run("end", "256"), "exit 1")
	has(t, s.run("end", "wrapped-256"), "exit 1")
	has(t, s.run("end", "wrapped"), "exit 4", "myapp: two rows differ")
	has(t, s.run("end", "error"), "exit 1", "client closed", "myapp: no such user")
	has(t, s.run("end", "panic"), "exit 1", "client closed", "panic: a bug")

	p := rig.Start(t, rig.Command(s.env, testApp, "wait")).Await("waiting")
	code, _ := p.Term()
	equal(t, "exit code", code, 1)
	has(t, p.Log(), "the database answers: true", "client closed", "myapp: interrupted")
}

func TestACommandStartsThePrivateServersOrSharesARunners(t *testing.T) {
	takeTurn(t)
	dir, env := rig.Dir(t), []string{"PARTS=1", fmt.Sprint("PORT=", rig.Port())}
	has(t, run(t, dir, env, testApp, "add-user"), "exit 0", "users: 1")

	cmd := rig.Command(env, testApp)
	cmd.Dir = dir
	runner := rig.Start(t, cmd).Await("INF ready")
	has(t, run(t, dir, env, testApp, "add-user"), "exit 0", "users: 2")
	has(t, run(t, dir, env, testApp, "ad-user"), "exit 2")
	has(t, run(t, dir, env, testApp, "submit"), "exit 0")
	code, _ := runner.AwaitCount("task completed", 3).Term()
	equal(t, "exit code", code, 0)
}

// Jobs that follow each other closely are not all announced.
func TestACommandsLastJobIsFollowedByANotification(t *testing.T) {
	s := newPartsSite(t)
	listener := pq.NewListener(strings.TrimPrefix(s.env[0], "DATABASE_URL="), time.Second, time.Second, nil)
	defer listener.Close()
	rig.Must(t, listener.Listen("lastcall_jobs"))
	has(t, s.run("submit"), "exit 0")
	s.db.MustExec("NOTIFY lastcall_jobs, 'the end'")

	var heard []string
	for !slices.Contains(heard, "the end") {
		heard = append(heard, (<-listener.Notify).Extra)
	}
	equal(t, "the last notification, which has workers look at every lane", heard[len(heard)-2], "")
}

// terminal returns the two ends of a pseudo-terminal.
func terminal(t *testing.T) (keyboard, device *os.File) {
	t.Helper()
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	rig.Must(t, err)
	rig.Must(t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(keyboard.Fd()), unix.TIOCGPTN)
	rig.Must(t, err)
	device, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	rig.Must(t, err)
	t.Cleanup(func() { keyboard.Close(); device.Close() })
	return keyboard, device
}

func TestMigrateStatusAndDown(t *testing.T) {
	s := newPartsSite(t)
	has(t, s.run("migrate", "status"), "exit 0", "00001_lastcall.sql", "myapp", "00001_users.sql", "pending", "!applied")
	has(t, s.run("migrate"), "exit 0")

	ask := func() (*rig.Process, *os.File) {
		keyboard, device := terminal(t)
		cmd := rig.Command(s.env, testApp, "migrate", "down")
		cmd.Stdin = device
		p := rig.Start(t, cmd)
		rig.Until(t, "it asks", func() bool { return strings.Contains(p.Log(), "Undo 00002_orders.sql") })
		return p, keyboard
	}
	p, _ := ask()
	p.Signal(syscall.SIGINT)
	equal(t, "exit code after Ctrl-C", p.Exit(), 1)
	p, keyboard := ask()
	fmt.Fprintln(keyboard)
	equal(t, "exit code after Enter", p.Exit(), 1)
	equal(t, "tables", s.count("pg_tables WHERE tablename = 'orders'"), 1)
	p, keyboard = ask()
	fmt.Fprintln(keyboard, "y")
	equal(t, "exit code after yes", p.Exit(), 0)
	equal(t, "tables", s.count("pg_tables WHERE tablename = 'orders'"), 0)
	has(t, s.run("migrate", "status"), "00001_users.sql", "applied 20", "00002_orders.sql", "pending")

	own := s.count("lastcall_migrations")
	has(t, s.run("migrate", "down", "--yes"), "exit 0", "migration undone", "00001_users.sql")
	has(t, s.run("migrate", "down", "--yes"), "exit 1", "lastcall's own are never undone")
	has(t, run(t, "", s.env, starter, "migrate", "down", "--yes"), "exit 1", "has no migrations")
	equal(t, "lastcall's migrations", s.count("lastcall_migrations"), own)
}

func TestMigrateNewFindsAnEmbeddedFolder(t *testing.T) {
	takeTurn(t)
	module, env := rig.Dir(t), []string{"PARTS=broken", "APP_ENV=production"} // it needs no settings
	rig.Must(t, os.WriteFile(filepath.Join(module, "go.mod"), nil, 0o600))
	rig.Must(t, os.CopyFS(filepath.Join(module, "cmd/app/migrations"), os.DirFS("app/migrations")))
	equal(t, "the answer", run(t, module, env, testApp, "migrate", "new", "add_plans"),
		"exit 0 cmd/app/migrations/00003_add_plans.sql\n")
	has(t, run(t, module, env, testApp, "migrate", "new", "../up"), "exit 2", "letters, digits")
	has(t, run(t, module, env, testApp, "migrate", "new"), "exit 2", "wrong number")
	has(t, run(t, module, nil, starter, "migrate", "new", "first"), "exit 0", "go:embed", "migrations/00001_first.sql")
}
