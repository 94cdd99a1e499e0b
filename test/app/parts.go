package main

import (
	"context"
	"embed"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strconv"

	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/ping"
	"github.com/lastcall/lastcall/supervisor"
	"github.com/lastcall/lastcall/supervisor/process"
)

//go:embed migrations
var migrations embed.FS

// sidecar is the way to the servers: while it runs, the folder $0 leads to theirs.
// Like a proxy with a fixed port, it cannot run twice.
const sidecar = `
	mkdir "$0" || exit
	trap 'echo sidecar got SIGINT' INT
	trap 'echo sidecar got SIGTERM; rm -r "$0"; exit' TERM
	ln -s "$POSTGRES_DIR" "$0/postgres"
	ln -s "$REDIS_DIR" "$0/redis"
	sleep 600 &
	while :; do wait; done`

var setups int

// withParts declares what PARTS=1 adds. With PARTS=broken it then fails.
func withParts(a *app.App) error {
	if setups++; setups > 1 {
		panic("setup ran twice")
	}
	a.Migrations = migrations
	a.Resource(app.Closer("client", func() { a.Log.Info("client closed") }))
	if way := os.Getenv("SIDECAR"); way != "" {
		a.Resource(supervisor.Child{Name: "proxy", Service: process.Service{
			Command: func() (*exec.Cmd, error) { return exec.Command("sh", "-c", sidecar, way), nil },
			Ready: func(context.Context) error {
				_, err := os.Stat(way + "/redis")
				return err
			},
		}})
	}
	if os.Getenv("PARTS") == "unready" {
		a.Resource(supervisor.Child{Name: "tunnel", Service: supervisor.Func(func(ctx context.Context, _ func()) error {
			<-ctx.Done()
			return nil
		})})
	}
	a.Check("disk", func(context.Context) error {
		if _, err := os.Stat(os.Getenv("DISK_FAULT")); errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return errors.New("the disk is full")
	})
	commands(a)
	if os.Getenv("PARTS") == "broken" {
		return errors.New("BUCKET is required")
	}
	return nil
}

func commands(a *app.App) {
	a.Command("add-user", "add a user, and print how many there are", func(ctx context.Context, args []string) error {
		flags := flag.NewFlagSet("add-user", flag.ContinueOnError)
		name := flags.String("name", "", "the user's name")
		if err := flags.Parse(args); err != nil {
			return err
		}
		var users int
		err := a.DB.GetContext(ctx, &users,
			"WITH added AS (INSERT INTO users VALUES ($1)) SELECT count(*) + 1 FROM users", *name)
		fmt.Println("users:", users)
		return err
	})
	a.Command("submit", "submit two jobs and a task", func(ctx context.Context, _ []string) error {
		_, first := a.Jobs.Submit(ctx, ping.Type, nil)
		_, second := a.Jobs.Submit(ctx, ping.Type, nil)
		_, task := a.Queue.Enqueue(ctx, ping.Type, nil)
		return errors.Join(first, second, task)
	})
	a.Command("wait", "wait for a signal", func(ctx context.Context, _ []string) error {
		fmt.Println("waiting")
		<-ctx.Done()
		fmt.Println("the database answers:", a.DB.PingContext(supervisor.Work(ctx)) == nil)
		return ctx.Err()
	})
	a.Command("end", "end in the given way", func(_ context.Context, args []string) error {
		switch args[0] {
		case "panic":
			panic("a bug")
		case "error":
			return errors.New("no such user")
		case "wrapped":
			return fmt.Errorf("two rows differ: %w", app.ExitCode(4))
		case "wrapped-256":
			return fmt.Errorf("many rows differ: %w", app.ExitCode(256))
		}
		code, _ := strconv.Atoi(args[0])
		return app.ExitCode(code)
	})
}
