package app

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"

	"github.com/google/uuid"

	"github.com/lastcall/lastcall/infra/config"
	"github.com/lastcall/lastcall/infra/logging"
	"github.com/lastcall/lastcall/infra/queue"
	"github.com/lastcall/lastcall/infra/redis"
	"github.com/lastcall/lastcall/supervisor"
)

const usage = `Usage: NAME [COMMAND]

Commands:
  run                      run the services in SERVICES until a signal (the default)
  migrate                  apply the pending migrations
  status [--json]          show instances, queues and the last shutdowns
  enqueue [--queue Q] TYPE [JSON]
                           enqueue a task, and print its ID
  health                   exit 0 if this machine's process is ready and its servers answer
  exec -- COMMAND [ARG...] run a command with the private servers in its environment
  config                   print the settings in force, with secrets masked
  version                  print the version
  help                     print this

Settings come from the environment, then from .env. With none, NAME starts a
private Postgres and Redis, and keeps their data in .lastcall.

Exit status: 0 done or stopped by a signal, 1 failed, 2 bad settings or usage.
`

// version is set by the linker, as in the Makefile.
var version string

func programName() string { return filepath.Base(os.Args[0]) }

func programVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return cmp.Or(strings.Trim(info.Main.Version, "()"), "devel")
	}
	return version
}

// A mistake is the user's, in a setting or an argument.
type mistake struct{ error }

func (m mistake) Unwrap() error { return m.error }

func mistakef(format string, args ...any) error { return mistake{fmt.Errorf(format, args...)} }

// An exitCode ends a command that has said all there is to say.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprint("exit status ", int(c)) }

// A command is one invocation of the program.
type command struct {
	setup   Setup
	args    []string
	signals <-chan os.Signal
	cfg     config.Config
	log     *slog.Logger
	output  *logging.Output
}

// Main runs the command that os.Args names, and returns the exit code. It makes
// its logger the default of slog, of log and of go-redis.
func Main(setup Setup) int {
	signals, _ := supervisor.CatchSignals() // never released: a repeated SIGTERM must not decide the exit code
	uuid.EnableRandPool()                   // one read of the system's randomness for many task IDs
	name, args := "run", os.Args[1:]
	if len(args) > 0 {
		name, args = args[0], args[1:]
	}
	err := (&command{setup: setup, args: args, signals: signals}).dispatch(name)
	if code, ok := errors.AsType[exitCode](err); ok || err == nil {
		return int(code)
	}
	for line := range strings.Lines(err.Error()) {
		fmt.Fprintf(os.Stderr, "%s: %s\n", programName(), strings.TrimSuffix(line, "\n"))
	}
	if _, ok := errors.AsType[mistake](err); ok {
		return 2
	}
	return 1
}

func (c *command) dispatch(name string) error {
	run, known := map[string]func() error{
		"run": c.run, "migrate": c.migrate, "status": c.status, "enqueue": c.enqueue, "health": c.health, "exec": c.exec,
		"config": c.config, "supervise": c.supervise, "reload": c.reload, "dev": c.dev,
	}[name]
	switch {
	case isHelp(name) || known && len(c.args) > 0 && c.args[0] != "help" && isHelp(c.args[0]):
		_, err := fmt.Print(strings.ReplaceAll(usage, "NAME", programName()))
		return err
	case name == "version" || name == "--version":
		_, err := fmt.Println(programName(), programVersion())
		return err
	case !known:
		return mistakef("unknown command %q; see `%s help`", name, programName())
	case len(c.args) > 0 && name != "status" && name != "enqueue" && name != "exec":
		return mistakef("%s takes no arguments; settings come from the environment", name)
	case name == "exec":
		_ = os.Setenv("APP_ENV", config.Development) // a valid name and value
	}

	var err error
	if c.cfg, err = config.Load(); err != nil {
		return mistake{errors.Join(err, checkServers(c.cfg))}
	}
	out := os.Stderr // stdout is the command's
	if name == "run" || name == "supervise" || name == "dev" {
		out = os.Stdout
	}
	c.log, c.output = logging.New(out, c.cfg.LogFormat, c.cfg.LogLevel)
	defer c.output.Close()
	defer hurryOnSignal(c.output)()
	logging.SetDefault(c.log)
	redis.LogTo(c.log)
	return run()
}

// hurryOnSignal listens for itself, as the code that would tell it of a signal
// may be waiting for the log's reader.
func hurryOnSignal(output *logging.Output) (stop func()) {
	signals, release := supervisor.CatchSignals()
	stopped := make(chan struct{})
	go func() {
		defer release()
		select {
		case <-signals:
			output.Hurry()
		case <-stopped:
		}
	}()
	return func() { close(stopped) }
}

func isHelp(arg string) bool {
	return arg == "help" || arg == "-h" || arg == "--help" || arg == "-help"
}

// config checks all that run would, and connects to nothing.
func (c *command) config() error {
	shown := c.cfg
	c.cfg = withSomeServers(c.cfg)
	a, err := c.build()
	if err != nil {
		return err
	}
	a.Close()
	if err := queue.CheckAsynq(); err != nil {
		return err
	}
	_, err = fmt.Print(shown)
	return err
}

// checkServers adds the mistakes in the two URLs to those of other settings.
func checkServers(cfg config.Config) error {
	cfg.RedisPoolSize = 1
	a := &App{Config: withSomeServers(cfg)}
	defer a.Close()
	return a.open()
}

// withSomeServers stands in for the private servers, where none will be called.
func withSomeServers(cfg config.Config) config.Config {
	cfg.DatabaseURL = cmp.Or(cfg.DatabaseURL, "postgres:///private")
	if !cfg.HasRedis() {
		cfg.RedisURL = "unix:///private"
	}
	return cfg
}
