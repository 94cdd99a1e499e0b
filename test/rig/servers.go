package rig

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/jmoiron/sqlx"
	_ "github.com/lib/pq" // the driver
	"github.com/redis/go-redis/v9"
)

// A Server is a Postgres or a Redis on a TCP port, which it keeps over restarts.
type Server struct {
	*Process
	Port int
	Dir  string

	t       T
	command func() *exec.Cmd
	ready   string
	stop    syscall.Signal
}

// Up starts the server, and returns when it answers.
func (s *Server) Up() *Server {
	s.t.Helper()
	p := Start(s.t, s.command()).Await(s.ready)
	p.quiet = true
	s.t.Cleanup(func() { // before the kill, which would leave Postgres's shared memory behind
		p.SignalAll(syscall.SIGCONT)
		p.Signal(s.stop)
		p.Exit()
	})
	s.Process = p
	return s
}

// Down stops the server in good order.
func (s *Server) Down() {
	s.Signal(s.stop)
	s.Exit()
}

// Freeze suspends the server. Its connections stay open and silent.
func (s *Server) Freeze() { s.SignalAll(syscall.SIGSTOP) }

// Thaw undoes Freeze.
func (s *Server) Thaw() { s.SignalAll(syscall.SIGCONT) }

// Redis is a server and a client of it.
type Redis struct {
	*Server
	Client *redis.Client
}

// NewRedis starts a Redis that saves nothing, unless args say otherwise.
func NewRedis(t T, args ...string) Redis {
	s := &Server{Port: Port(), Dir: Dir(t), t: t, ready: "Ready to accept connections", stop: syscall.SIGTERM}
	s.command = func() *exec.Cmd {
		usual := []string{"--bind", "127.0.0.1", "--port", strconv.Itoa(s.Port), "--dir", s.Dir, "--save", ""}
		return Command(nil, "redis-server", append(usual, args...)...)
	}
	client := redis.NewClient(&redis.Options{Addr: Addr(s.Port), Protocol: 2})
	t.Cleanup(func() { _ = client.Close() })
	return Redis{s.Up(), client}
}

// Env points a program at the server.
func (r Redis) Env() string { return "REDIS_ADDR=" + Addr(r.Port) }

// Postgres is a server and a pool of connections to it.
type Postgres struct {
	*Server
	DB *sqlx.DB

	programs string // their folder, or "" for PATH
}

// NewPostgres starts a Postgres with default settings, unless args say otherwise.
func NewPostgres(t T, args ...string) Postgres {
	programs := ""
	if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/postgres"); found != nil {
		programs = filepath.Dir(found[len(found)-1])
	}
	return newCluster(t, programs, args)
}

// Postgres18 is the name on PATH of a link to the program postgres of that version.
const Postgres18 = "postgres-18"

// NewPostgres18 is NewPostgres for what older versions lack.
func NewPostgres18(t T, args ...string) Postgres {
	link, err := exec.LookPath(Postgres18)
	Must(t, err)
	program, err := filepath.EvalSymlinks(link)
	Must(t, err)
	return newCluster(t, filepath.Dir(program), args)
}

func newCluster(t T, programs string, args []string) Postgres {
	initdb := []string{"initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale"}
	return startPostgres(t, programs, initdb, args)
}

// NewStandby starts a server that replicates p until it is promoted.
func (p Postgres) NewStandby(args ...string) Postgres {
	backup := []string{"pg_basebackup", "-d", DatabaseURL(p.Port), "--write-recovery-conf", "--checkpoint=fast"}
	return startPostgres(p.t, p.programs, backup, args)
}

// startPostgres starts a server on the data that the command create writes.
func startPostgres(t T, programs string, create, args []string) Postgres {
	s := &Server{Port: Port(), Dir: Dir(t), t: t, ready: "database system is ready to accept", stop: syscall.SIGINT}
	program := func(name string, args ...string) *exec.Cmd {
		args = append([]string{"-D", filepath.Join(s.Dir, "data")}, args...)
		return Demote(t, Command(nil, filepath.Join(programs, name), args...), s.Dir)
	}
	if out, err := program(create[0], append(create[1:], "--no-sync")...).CombinedOutput(); err != nil {
		t.Fatal(err, string(out))
	}
	s.command = func() *exec.Cmd {
		usual := []string{"-h", "127.0.0.1", "-p", strconv.Itoa(s.Port), "-k", ""}
		return program("postgres", append(usual, args...)...)
	}
	db, err := sqlx.Open("postgres", DatabaseURL(s.Port))
	Must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return Postgres{s.Up(), db, programs}
}

// NewPgBouncer starts a PgBouncer in transaction mode before p, and returns its
// port. The database's options are like connect_query='SELECT 1'.
func (p Postgres) NewPgBouncer(databaseOptions string, settings ...string) int {
	port := Port()
	conf := WriteFile(p.t, Dir(p.t), "pgbouncer.ini", fmt.Sprintf(`[databases]
postgres = host=127.0.0.1 user=postgres port=%d %s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = any
pool_mode = transaction
%s
`, p.Port, databaseOptions, port, strings.Join(settings, "\n")))
	Start(p.t, Demote(p.t, Command(nil, "pgbouncer", conf))).Await("process up")
	return port
}

// DatabaseURL is that of a Postgres, or of what stands before one, on a port.
func DatabaseURL(port int) string {
	return fmt.Sprintf("postgres://postgres@%s/postgres?sslmode=disable", Addr(port))
}

// Env points a program at the server.
func (p Postgres) Env() string { return "DATABASE_URL=" + DatabaseURL(p.Port) }

// WriteFile writes a file that any user can read, and returns its path.
func WriteFile(t T, dir, name, text string) string {
	path := filepath.Join(dir, name)
	Must(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}
