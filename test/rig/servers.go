package rig

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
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
		return Command(nil, "redis-server", append([]string{"--bind", "127.0.0.1", "--port", strconv.Itoa(s.Port), "--dir", s.Dir, "--save", ""}, args...)...)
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
}

// NewPostgres starts a Postgres with default settings, unless args say otherwise.
func NewPostgres(t T, args ...string) Postgres {
	s := &Server{Port: Port(), Dir: Dir(t), t: t, ready: "ready to accept connections", stop: syscall.SIGINT}
	program := func(name string, args ...string) *exec.Cmd {
		if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/" + name); found != nil {
			name = found[len(found)-1]
		}
		return Demote(t, Command(nil, name, args...), s.Dir)
	}
	data := filepath.Join(s.Dir, "data")
	if out, err := program("initdb", "-D", data, "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync").CombinedOutput(); err != nil {
		t.Fatal(err, string(out))
	}
	s.command = func() *exec.Cmd {
		return program("postgres", append([]string{"-D", data, "-h", "127.0.0.1", "-p", strconv.Itoa(s.Port), "-k", ""}, args...)...)
	}
	db, err := sqlx.Open("postgres", DatabaseURL(s.Port))
	Must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return Postgres{s.Up(), db}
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
