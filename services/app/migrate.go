package app

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/mattn/go-isatty"

	"github.com/lastcall/lastcall/services/internal/migrate"
)

func (c *command) migrate() error {
	if len(c.args) == 0 {
		return c.migrateUp()
	}
	verb := c.args[0]
	c.args = c.args[1:]
	if slices.ContainsFunc(c.args, isHelp) {
		return c.help()
	}
	switch verb {
	case "status":
		return c.migrateStatus()
	case "new":
		return c.migrateNew()
	case "down":
		return c.migrateDown()
	}
	return mistakef("migrate takes status, new, down or nothing, and not %q; see `%s help`", verb, programName())
}

// withMigrator calls fn with the resources and Postgres up. It needs no Redis.
func (c *command) withMigrator(fn func(context.Context, *migrate.Migrator) error) error {
	stopLog, err := c.load(os.Stderr)
	if err != nil {
		return err
	}
	defer stopLog()
	servers, release, err := c.takeServers()
	if err != nil {
		return err
	}
	defer release()
	a, err := c.build()
	if err != nil {
		return err
	}
	defer a.Close()
	return c.perform(a, servers, nil, func(ctx context.Context) error {
		defer a.postgres.Close() // ahead of the resources
		if err := a.postgres.Check(ctx); err != nil {
			return err
		}
		return fn(ctx, a.migrator)
	})
}

func (c *command) migrateUp() error {
	err := c.withMigrator(func(ctx context.Context, m *migrate.Migrator) error {
		err := m.Up(ctx)
		if err == nil {
			c.log.Info("migrations are up to date")
		}
		return err
	})
	if errors.Is(err, errInterrupted) {
		return errors.Join(err, errors.New("migrations may be pending"))
	}
	return err
}

func (c *command) migrateStatus() error {
	if _, err := c.parse(flag.NewFlagSet("migrate status", flag.ContinueOnError), 0, 0); err != nil {
		return err
	}
	return c.withMigrator(func(ctx context.Context, m *migrate.Migrator) error {
		all, err := m.Status(ctx)
		if err != nil {
			return err
		}
		table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "OWNER\tMIGRATION\tSTATE")
		for _, migration := range all {
			owner, state := programName(), "pending"
			if migration.Lastcalls {
				owner = "lastcall (built in)"
			}
			if migration.Applied {
				state = "applied " + migration.AppliedAt.UTC().Format(time.DateTime+" MST")
			}
			if !migration.Known() {
				state += ", but not in this build"
			}
			fmt.Fprintf(table, "%s\t%s\t%s\n", owner, migration, state)
		}
		return table.Flush()
	})
}

// migrateNew needs no server, and no settings beyond those that setup needs in
// order to get as far as a.Migrations.
func (c *command) migrateNew() error {
	args, err := c.parse(flag.NewFlagSet("migrate new", flag.ContinueOnError), 1, 1)
	if err != nil {
		return err
	}
	a, err := c.declarations()
	if err != nil && a.Migrations == nil {
		return err
	}
	path, err := migrate.Create(a.Migrations, args[0], time.Now())
	if errors.Is(err, migrate.ErrBadName) {
		return mistake{err}
	} else if err != nil {
		return err
	}
	if a.Migrations == nil {
		fmt.Fprintln(os.Stderr, "setup sets no a.Migrations yet: give it an embed.FS with `//go:embed migrations`.")
	}
	_, err = fmt.Println(path)
	return err
}

func (c *command) migrateDown() error {
	flags := flag.NewFlagSet("migrate down", flag.ContinueOnError)
	yes := flags.Bool("yes", false, "")
	if _, err := c.parse(flags, 0, 0); err != nil {
		return err
	}
	if !*yes && !isatty.IsTerminal(os.Stdin.Fd()) {
		return mistakef("migrate down can lose data, and has no terminal to ask on; pass --yes")
	}
	return c.withMigrator(func(ctx context.Context, m *migrate.Migrator) error {
		last, err := m.Last(ctx)
		if err != nil {
			return err
		}
		if !*yes {
			database, err := m.Database(ctx)
			if err != nil {
				return err
			}
			question := fmt.Sprintf("Undo %s in the database %q? What it drops is lost.", last, database)
			if err := confirm(ctx, question); err != nil {
				return err
			}
		}
		return m.Down(ctx, last)
	})
}

// confirm returns nil if the person at the terminal says yes.
func confirm(ctx context.Context, question string) error {
	fmt.Fprint(os.Stderr, question, " [y/N] ")
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n') // the end of the input is a no
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case answer := <-answers:
		if answer != "y" && answer != "yes" {
			return errors.New("nothing was changed")
		}
		return nil
	}
}
