package apptest

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/lastcall/lastcall/infra/config"
	"github.com/lastcall/lastcall/infra/devservers"
	"github.com/lastcall/lastcall/infra/postgres"
	"github.com/lastcall/lastcall/supervisor"
)

var discard = slog.New(slog.DiscardHandler)

// healthCheckTimeout lets an app start on a machine that is busy with other tests.
const healthCheckTimeout = 20 * time.Second

// Servers returns development settings that point at an empty database and a
// Redis of the test's own. They go when the test ends.
func Servers(t testing.TB) config.Config {
	t.Helper()
	cfg := config.Defaults()
	cfg.Env, cfg.Host, cfg.DataDir = config.Development, "127.0.0.1", t.TempDir()
	cfg.LogFormat = "text"
	cfg.HealthCheckTimeout = healthCheckTimeout
	url, err := shared.createDatabase()
	t.Cleanup(shared.release)
	if err != nil {
		t.Fatal("start Postgres: ", err)
	}
	cfg.DatabaseURL = url
	stop, err := launch(&cfg)
	if err != nil {
		t.Fatal("start Redis: ", err)
	}
	t.Cleanup(stop)
	return cfg
}

// launch starts the servers that cfg lacks.
func launch(cfg *config.Config) (stop func(), err error) {
	servers, err := devservers.Open(cfg, discard)
	if err != nil {
		return nil, err
	}
	servers.Throwaway = true
	ctx, cancel := context.WithCancel(context.Background())
	up, down := make(chan struct{}), make(chan error, 1)
	go func() {
		err := supervisor.Group(servers.Children()...).Run(ctx, func() { close(up) })
		servers.Close()
		down <- err
	}()
	select {
	case <-up:
		return func() { cancel(); <-down }, nil //nolint:errcheck // nothing needs them any more
	case err := <-down:
		cancel()
		return nil, err
	}
}

// A cluster is the Postgres that the tests of one process share. It is created
// once, and runs only while a test needs it, so that it upsets no leak check.
type cluster struct {
	mu       sync.Mutex
	users    int
	dir      string
	lifeline io.Closer
	cfg      config.Config
	stop     func()
}

var shared cluster

func (c *cluster) createDatabase() (url string, err error) {
	cfg, err := c.acquire()
	if err != nil {
		return "", err
	}
	pool, err := postgres.Open(cfg, discard)
	if err != nil {
		return "", err
	}
	defer pool.Close()
	name := "test_" + strings.ToLower(rand.Text())
	_, err = pool.DB.Exec("CREATE DATABASE " + name)
	return strings.Replace(cfg.DatabaseURL, "/postgres?", "/"+name+"?", 1), err
}

func (c *cluster) acquire() (cfg config.Config, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.users++; c.stop != nil {
		return c.cfg, nil
	}
	if c.dir == "" {
		if c.dir, c.lifeline, err = processTempDir(); err != nil {
			return cfg, err
		}
	}
	c.cfg = config.Defaults()
	c.cfg.DataDir, c.cfg.RedisAddr = c.dir, "unused:0"
	c.stop, err = launch(&c.cfg)
	return c.cfg, err
}

func (c *cluster) release() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.users--; c.users == 0 && c.stop != nil {
		c.stop()
		c.stop = nil
	}
}

// processTempDir returns a folder that a shell removes once this process has
// gone, and with it the lifeline. A library has no hook for the end of a test run.
func processTempDir() (dir string, lifeline io.Closer, err error) {
	if dir, err = os.MkdirTemp("", "lastcall-test-"); err != nil {
		return "", nil, err
	}
	cmd := exec.Command("/bin/sh", "-c", `read never; sleep 1; rm -rf "$0"`, dir)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	lifeline, err = cmd.StdinPipe()
	return dir, lifeline, errors.Join(err, cmd.Start(), os.Chmod(dir, 0o711)) //nolint:gosec // as root, Postgres runs as another user
}
