package app

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"

	"github.com/lastcall/lastcall/infra/config"
	"github.com/lastcall/lastcall/services/internal/migrate"
	"github.com/lastcall/lastcall/services/internal/rebuild"
	"github.com/lastcall/lastcall/supervisor"
)

// dev is supervise, with a service beside the child that builds its successors.
func (c *command) dev() error {
	if answer := os.Getenv(answerVariable); answer != "" {
		return c.tellMigrations(answer)
	}
	builder, err := c.openBuilder()
	if errors.Is(err, errInterrupted) {
		return nil
	} else if err != nil {
		return mistake{err}
	}
	defer builder.Close()

	return c.runParent(func(reload reloadFunc) supervisor.Child {
		run := func(ctx context.Context, ready func()) error {
			ready()
			builder.Run(ctx, rebuild.Serve(reload))
			return nil
		}
		return supervisor.Child{Name: "builder", Service: supervisor.Func(run)}
	})
}

// openBuilder gives way to a signal, as the go command may have modules to download.
func (c *command) openBuilder() (*rebuild.Builder, error) {
	dir, err := os.Getwd()
	if err != nil {
		return nil, err
	}
	dataDir, err := filepath.Abs(c.cfg.DataDir)
	if err != nil {
		return nil, err
	}
	info, _ := debug.ReadBuildInfo() // Open explains a nil

	cfg := rebuild.Config{
		Build: info, Name: programName(), Dir: dir, DataDir: dataDir,
		Migrations: askForMigrations, Log: c.log, ShowError: c.showCompilerError,
	}

	var builder *rebuild.Builder
	open := supervisor.Func(func(ctx context.Context, _ func()) error {
		builder, err = rebuild.Open(ctx, cfg)
		return nil
	})
	child := supervisor.Child{Name: "builder", Service: open, MayFinish: true}
	report := supervisor.Runner{Signals: c.signals}.Run(context.Background(), child)
	if report.Signal == nil {
		return builder, errors.Join(err, report.Err)
	}
	if builder != nil {
		builder.Close()
	}
	return nil, errInterrupted
}

func (c *command) showCompilerError(err error) {
	c.output.Flush() // the log's lines come first
	fmt.Fprintln(os.Stderr, err)
}

// answerVariable has the dev command run setup, write the folder of a.Migrations
// to the file that it names, and exit. Only a build's own setup knows that folder.
const answerVariable = "LASTCALL_MIGRATIONS_ANSWER"

func askForMigrations(ctx context.Context, binary string) (string, error) {
	answer := binary + ".migrations"
	defer os.Remove(answer)
	cmd := rebuild.Command(ctx, binary, "dev")
	cmd.Env = append(config.Environ(), answerVariable+"="+answer)
	_ = cmd.Run() // a setup that fails may have answered
	if ctx.Err() != nil {
		return "", ctx.Err()
	}
	dir, err := os.ReadFile(answer) //nolint:gosec // beside our own binary
	return string(dir), err
}

// tellMigrations opens nothing, like the config command.
func (c *command) tellMigrations(answer string) error {
	a, setupErr := c.declarations()
	dir := migrate.FolderOnDisk(a.Migrations)
	if dir != "" {
		dir, _ = filepath.Abs(dir) // none, if the working directory has gone
	}
	writeErr := os.WriteFile(answer, []byte(dir), 0o600) //nolint:gosec // dev named it
	return errors.Join(setupErr, writeErr)
}
