package app

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/lastcall/lastcall/infra/config"
	"github.com/lastcall/lastcall/services/internal/jobstore"
)

// remindWithin bounds a call that only saves the workers a wait. It has room for
// a busy machine.
const remindWithin = 2 * time.Second

// An ownCommand is one that the program declared.
type ownCommand struct {
	name, summary string
	run           func(ctx context.Context, args []string) error
}

// Command adds a subcommand, which help lists with its one-line summary. run is
// called with the servers and resources up, and migrations as for a run. A signal
// ends its context, and it then has WORKER_SHUTDOWN_TIMEOUT to return. Its error
// is printed, and makes the exit code 1 unless it is an [ExitCode].
func (a *App) Command(name, summary string, run func(ctx context.Context, args []string) error) {
	a.mustBeDeclaring("Command")
	a.commands = append(a.commands, ownCommand{name, summary, run})
}

func (a *App) findCommand(name string) (ownCommand, bool) {
	i := slices.IndexFunc(a.commands, func(own ownCommand) bool { return own.name == name })
	if i < 0 {
		return ownCommand{}, false
	}
	return a.commands[i], true
}

func (a *App) checkCommands() error {
	var mistakes []error
	var taken []string
	for _, b := range builtins() {
		taken = append(taken, b.name)
	}
	for _, own := range a.commands {
		flaw := ""
		switch {
		case slices.Contains(taken, own.name):
			flaw = "lastcall or another command has that name"
		case own.name == "" || own.name[0] == '-' || strings.ContainsFunc(own.name, unicode.IsSpace):
			flaw = "its name must be one word that does not begin with a dash"
		case strings.Contains(own.summary, "\n"):
			flaw = "its summary must be one line"
		case own.run == nil:
			flaw = "it needs a function"
		}
		if flaw != "" {
			mistakes = append(mistakes, fmt.Errorf("command %q: %s", own.name, flaw))
		}
		taken = append(taken, own.name)
	}
	return errors.Join(mistakes...)
}

// own runs the program's command of that name. Only setup can tell if there is
// one, and setup may run only once, so it is given the real servers' addresses.
// None is started until the command is found.
func (c *command) own(name string) error {
	stopLog, err := c.load(os.Stderr)
	if err != nil {
		return c.unlessUnknown(name, err)
	}
	defer stopLog()
	_, dataErr := os.Lstat(c.cfg.DataDir)
	servers, release, err := c.takeServers()
	if err != nil {
		return c.unlessUnknown(name, err)
	}
	defer release()

	a, err := c.buildPartly()
	if err == nil {
		defer a.Close()
	}
	own, known := a.findCommand(name)
	if !known {
		if len(servers) > 0 && errors.Is(dataErr, fs.ErrNotExist) {
			release()
			_ = os.RemoveAll(c.cfg.DataDir) // made just now, for a typing error
		}
		return unknownCommand(name, err)
	}
	if err != nil {
		return err
	}
	needs := slices.Concat(quick("database", a.postgres), quick("redis", a.redis), a.migrations())
	return c.perform(a, servers, needs, func(ctx context.Context) error {
		defer a.remindWorkers()
		if err := own.run(ctx, c.args); !errors.Is(err, flag.ErrHelp) {
			return err
		}
		return nil // its flags have printed their help
	})
}

func (a *App) remindWorkers() {
	ctx, cancel := context.WithTimeout(context.Background(), remindWithin)
	defer cancel()
	_ = (*jobstore.Store)(a.Jobs).Remind(ctx) // else their next survey finds the jobs
}

// unlessUnknown returns what keeps a command from running, if there is such a command.
func (c *command) unlessUnknown(name string, obstacle error) error {
	a, err := c.declarations()
	if _, known := a.findCommand(name); known {
		return obstacle
	}
	return unknownCommand(name, err)
}

func unknownCommand(name string, setupErr error) error {
	if errors.Is(setupErr, errInterrupted) {
		return setupErr
	}
	unknown := mistakef("unknown command %q; see `%s help`", name, programName())
	return errors.Join(unknown, incomplete(setupErr))
}

func incomplete(setupErr error) error {
	if setupErr == nil {
		return nil
	}
	return fmt.Errorf("the program may have more commands, but its setup failed:\n%w", setupErr)
}

// declarations runs setup only to see what it declares, whatever the state of the
// settings. The app is the partial one of buildPartly.
func (c *command) declarations() (*App, error) {
	cfg, err := config.Load()
	if err != nil || checkServers(cfg) != nil {
		cfg = config.Defaults()
		cfg.Env, cfg.LogFormat = config.Development, "text"
	}
	errDeclared := errors.New("declared") // spares the checks, whose mistakes are for a run to report
	setup := func(a *App) error { return cmp.Or(c.setup(a), errDeclared) }
	reader := command{setup: setup, signals: c.signals, cfg: withSomeServers(cfg), log: slog.New(slog.DiscardHandler)}
	a, err := reader.buildPartly()
	if errors.Is(err, errDeclared) {
		return a, nil
	}
	return a, err
}

// buildPartly is build, except that with an error it returns an app that cannot
// run, and holds what setup had declared by then.
func (c *command) buildPartly() (*App, error) {
	partial := make(chan *App, 1)
	builder := *c
	builder.setup = func(a *App) error {
		defer func() { partial <- &App{commands: a.commands, Migrations: a.Migrations} }()
		return c.setup(a)
	}
	a, err := builder.build()
	switch {
	case err == nil:
		return a, nil
	case len(partial) > 0:
		return <-partial, err
	default:
		return &App{}, err
	}
}
