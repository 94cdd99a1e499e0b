// Package devservers runs a private Postgres and Redis for development. They
// listen only on Unix sockets, in a folder that no other user can enter.
package devservers

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/gofrs/flock"
	goredis "github.com/redis/go-redis/v9"

	"github.com/lastcall/lastcall/infra/config"
	"github.com/lastcall/lastcall/supervisor"
	"github.com/lastcall/lastcall/supervisor/process"
)

// ErrInUse means that another runner has the data folder.
var ErrInUse = errors.New("another runner is using the data folder")

// socketsPrefix is short, as a socket's path may have about 100 bytes.
const socketsPrefix = "/tmp/lastcall-"

// Servers are the private servers of one data folder.
type Servers struct {
	// Throwaway trades the safety of the data for speed.
	Throwaway bool

	dir, sockets    string
	postgres, redis bool
	lock            *flock.Flock
	log             *slog.Logger
	stopAnnouncing  func()
}

// Open takes cfg.DataDir for the servers that cfg lacks, if any, and points
// cfg at them. It starts nothing.
func Open(cfg *config.Config, log *slog.Logger) (*Servers, error) {
	s := &Servers{postgres: cfg.DatabaseURL == "", redis: !cfg.HasRedis(), log: log}
	if !s.postgres && !s.redis {
		return s, nil
	}
	var err error
	if s.dir, err = filepath.Abs(cfg.DataDir); err != nil {
		return nil, err
	}
	if err := s.take(); err != nil {
		s.Close()
		return nil, err
	}
	point(cfg, s.sockets)
	return s, nil
}

// Find points cfg at the servers of the runner that is up in cfg.DataDir.
func Find(cfg *config.Config) error {
	if cfg.DatabaseURL != "" && cfg.HasRedis() {
		return nil
	}
	sockets, own := socketsOf(cfg.DataDir)
	if !own || cfg.DatabaseURL == "" && !answers(sockets+"/pg/.s.PGSQL.5432") || !cfg.HasRedis() && !answers(redisSocket(sockets)) {
		return errors.New("no runner is up in this folder: start one, or set DATABASE_URL and REDIS_URL")
	}
	point(cfg, sockets)
	return nil
}

// socketsOf returns the sockets' folder of a data folder. The two link to each
// other, which tells a copy of the data folder from the original.
func socketsOf(dir string) (sockets string, own bool) {
	sockets, _ = os.Readlink(filepath.Join(dir, "sockets"))
	data, _ := os.Stat(dir)
	owner, _ := os.Stat(sockets + "/data")
	return sockets, os.SameFile(data, owner) && strings.HasPrefix(sockets, socketsPrefix)
}

func answers(socket string) bool {
	conn, err := net.Dial("unix", socket)
	return err == nil && conn.Close() == nil
}

func point(cfg *config.Config, sockets string) {
	if cfg.DatabaseURL == "" {
		cfg.DatabaseURL = databaseURL(sockets)
		for _, pair := range os.Environ() { // PGHOSTADDR and others would override the URL
			if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "PG") && !strings.Contains(name, "_") {
				_ = os.Unsetenv(name)
			}
		}
	}
	if !cfg.HasRedis() {
		cfg.RedisURL, cfg.RedisPassword = (&url.URL{Scheme: "unix", Path: redisSocket(sockets)}).String(), ""
	}
}

func (s *Servers) take() error {
	if _, err := os.Stat(s.dir); err != nil {
		if err := os.MkdirAll(s.dir, 0o700); err != nil {
			return fmt.Errorf("DATA_DIR: %w", err)
		}
		if err := os.WriteFile(filepath.Join(s.dir, ".gitignore"), []byte("*\n"), 0o600); err != nil {
			return err
		}
	}
	if info, err := os.Stat(filepath.Join(s.dir, "lock")); err == nil {
		if owner, _ := info.Sys().(*syscall.Stat_t); int(owner.Uid) != os.Geteuid() {
			return fmt.Errorf("the data in %s belongs to the user with ID %d: run as that user, or set another DATA_DIR", s.dir, owner.Uid)
		}
	}
	lock := flock.New(filepath.Join(s.dir, "lock"))
	if ok, err := lock.TryLock(); err != nil {
		return fmt.Errorf("DATA_DIR: %w", err)
	} else if !ok {
		return fmt.Errorf("%w %s: stop it, set another DATA_DIR, or share its servers through the exec command", ErrInUse, s.dir)
	}
	s.lock = lock
	s.removeSockets() // of a runner that was killed
	var err error
	if s.sockets, err = os.MkdirTemp(filepath.Split(socketsPrefix)); err != nil {
		return err
	}
	return errors.Join(os.Symlink(s.dir, filepath.Join(s.sockets, "data")), os.Symlink(s.sockets, filepath.Join(s.dir, "sockets")))
}

func (s *Servers) removeSockets() {
	if sockets, own := socketsOf(s.dir); own {
		_ = os.RemoveAll(sockets) // at worst an empty folder stays
	}
	_ = os.Remove(filepath.Join(s.dir, "sockets"))
}

// Close gives up the data folder.
func (s *Servers) Close() {
	if s.stopAnnouncing != nil {
		s.stopAnnouncing()
	}
	if s.lock != nil {
		s.removeSockets()
		_ = s.lock.Unlock()
	}
}

// Children returns the servers as services, to be put in a Group.
func (s *Servers) Children() (children []supervisor.Child) {
	add := func(name string, run supervisor.Func) {
		children = append(children, supervisor.Child{
			Name: name, Service: run, StartTimeout: 2 * time.Minute, StopTimeout: 5 * time.Second,
		})
	}
	if s.postgres {
		add("postgres-server", s.runPostgres)
	}
	if s.redis {
		add("redis-server", s.runRedis)
	}
	return children
}

func redisSocket(sockets string) string { return filepath.Join(sockets, "redis.sock") }

func (s *Servers) runRedis(ctx context.Context, ready func()) error {
	program, err := exec.LookPath("redis-server")
	if err != nil {
		return missing("redis-server", "redis-server", "redis", "REDIS_URL")
	}
	dir := filepath.Join(s.dir, "redis")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	args := []string{"--port", "0", "--unixsocket", redisSocket(s.sockets), "--save", "", "--maxmemory-policy", "noeviction"}
	stop := syscall.SIGKILL // Redis takes up to 100 ms to notice another
	if !s.Throwaway {
		args, stop = append(args, "--appendonly", "yes"), syscall.SIGTERM
	}
	return process.Service{
		StopSignal: stop,
		Command: func() (*exec.Cmd, error) {
			cmd := exec.Command(program, args...)
			cmd.Dir = dir
			return cmd, nil
		},
		Ready: func(ctx context.Context) error {
			if _, err := os.Stat(redisSocket(s.sockets)); err != nil {
				return err
			}
			client := goredis.NewClient(&goredis.Options{Network: "unix", Addr: redisSocket(s.sockets), MaxRetries: -1, Protocol: 2})
			defer client.Close()
			return client.Ping(ctx).Err()
		},
		Log: s.log, Level: slog.LevelDebug,
	}.Run(ctx, ready)
}

func missing(program, debian, homebrew, variable string) error {
	return fmt.Errorf("%s is not installed: run `sudo apt-get install %s` or `brew install %s`, or set %s", program, debian, homebrew, variable)
}
