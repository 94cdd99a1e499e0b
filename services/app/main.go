package app

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/lastcall/lastcall/infra/config"
	"github.com/lastcall/lastcall/infra/logging"
	"github.com/lastcall/lastcall/infra/redis"
	"github.com/lastcall/lastcall/supervisor"
)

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

// An ExitCode is an error by which a command picks the program's exit code. By
// itself it prints nothing; an error that wraps it is printed.
type ExitCode int

func (c ExitCode) Error() string { return fmt.Sprint("exit status ", int(c)) }

// status is 1 for a code that does not fit in a byte, where 256 would mean success.
func (c ExitCode) status() int {
	if c < 0 || c > 255 {
		return 1
	}
	return int(c)
}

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
	if code, bare := err.(ExitCode); bare || err == nil { //nolint:errorlint // a wrapper has more to say
		return code.status()
	}
	printError(err)
	if code, _ := errors.AsType[ExitCode](err); code != 0 {
		return code.status()
	}
	if _, ok := errors.AsType[mistake](err); ok {
		return 2
	}
	return 1
}

func printError(err error) {
	for line := range strings.Lines(err.Error()) {
		fmt.Fprintf(os.Stderr, "%s: %s\n", programName(), strings.TrimSuffix(line, "\n"))
	}
}

// A builtin is a command that every program has.
type builtin struct {
	name      string
	run       func(*command) error
	takesArgs bool
	log       *os.File // where the log goes; with none, run begins with no settings either
}

func builtins() []builtin {
	return []builtin{
		{name: "run", run: (*command).run, log: os.Stdout},
		{name: "supervise", run: (*command).supervise, log: os.Stdout},
		{name: "dev", run: (*command).dev, log: os.Stdout, takesArgs: true},
		{name: "reload", run: (*command).reload},
		{name: "status", run: (*command).status, log: os.Stderr, takesArgs: true},
		{name: "enqueue", run: (*command).enqueue, log: os.Stderr, takesArgs: true},
		{name: "jobs", run: (*command).jobs, log: os.Stderr, takesArgs: true},
		{name: "health", run: (*command).health, log: os.Stderr},
		{name: "exec", run: (*command).exec, log: os.Stderr, takesArgs: true},
		{name: "config", run: (*command).config, log: os.Stderr},
		{name: "migrate", run: (*command).migrate, takesArgs: true},
		{name: "version", run: (*command).version, takesArgs: true},
		{name: "help", run: (*command).help, takesArgs: true},
	}
}

func (c *command) dispatch(name string) error {
	switch {
	case isHelp(name):
		return c.help()
	case name == "--version":
		return c.version()
	}
	all := builtins()
	i := slices.IndexFunc(all, func(b builtin) bool { return b.name == name })
	if i < 0 {
		return c.own(name)
	}
	b := all[i]
	switch {
	case len(c.args) > 0 && isHelp(c.args[0]):
		return c.help()
	case len(c.args) > 0 && !b.takesArgs:
		return mistakef("%s takes no arguments; settings come from the environment", name)
	case b.log == nil:
		return b.run(c)
	case name == "exec":
		_ = os.Setenv("APP_ENV", config.Development) // a valid name and value
	}
	stopLog, err := c.load(b.log)
	if err != nil {
		return err
	}
	defer stopLog()
	return b.run(c)
}

// load reads the settings, and starts the log.
func (c *command) load(out *os.File) (stopLog func(), err error) {
	if c.cfg, err = config.Load(); err != nil {
		return nil, mistake{errors.Join(err, checkServers(c.cfg))}
	}
	c.log, c.output = logging.New(out, c.cfg.LogFormat, c.cfg.LogLevel)
	logging.SetDefault(c.log)
	redis.LogTo(c.log)
	stopHurrying := hurryOnSignal(c.output)
	return func() {
		stopHurrying()
		c.output.Close()
	}, nil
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

func (c *command) version() error {
	_, err := fmt.Println(programName(), programVersion())
	return err
}

// config checks all that run would, and connects to nothing.
func (c *command) config() error {
	given := c.cfg
	c.cfg = withSomeServers(c.cfg)
	a, err := c.build()
	if err != nil {
		return err
	}
	defer a.Close()
	if err := a.seal(); err != nil {
		return err
	}
	shown := a.Config
	shown.DatabaseURL, shown.RedisURL = given.DatabaseURL, given.RedisURL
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
