// Package rebuild builds a Go program again whenever one of its files is saved.
//
//	save ── watcher ── backlog ── go build ── Serve ── go list
//	           └───────────── what to watch ──────────────┘
//
// go list comes last, where nobody waits for it. A file that it brings to light
// is checked for a save that came before it was watched.
package rebuild

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"time"
)

// Config says what to build, and where.
type Config struct {
	Build   *debug.BuildInfo // names the main package, and has its flags
	Name    string           // of the binary
	Dir     string           // the working directory, with .env; absolute
	DataDir string           // is never watched; absolute

	// Migrations asks a binary for the folder whose SQL files it reads when it
	// starts, which is "" if there is none. Its context ends with the next save.
	Migrations func(ctx context.Context, binary string) (dir string, err error)

	Log       *slog.Logger
	ShowError func(error) // takes what the compiler wrote
}

// Serve puts a binary in the place of the one that serves. If it fails, it has
// said why, and the earlier one serves on. Its context ends when there is a
// newer binary; it then returns at once, even if this one may yet come to serve.
type Serve func(ctx context.Context, binary string) error

// A Builder watches one program.
type Builder struct {
	Config
	program  program
	backlog  *backlog
	watcher  *watcher
	binaries *binaries
	builds   int
}

// Open begins to watch the program's source. It builds nothing yet.
func Open(ctx context.Context, cfg Config) (*Builder, error) {
	program, err := newProgram(cfg.Build)
	if err != nil {
		return nil, err
	}
	b := &Builder{Config: cfg, program: program, backlog: newBacklog(), binaries: &binaries{}}
	if err := b.open(ctx); err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

func (b *Builder) open(ctx context.Context) (err error) {
	b.program.dir = b.Dir
	if b.program.scratch, err = os.MkdirTemp("", "lastcall-dev-"); err != nil {
		return err
	}
	const noSource = "dev cannot find the source of %s from %s; run it inside that module"
	found, err := b.program.list(ctx)
	if err != nil {
		return fmt.Errorf(noSource+"\n%w", b.program.path, b.Dir, err)
	}
	if !found.hasSource() {
		return fmt.Errorf(noSource, b.program.path, b.Dir)
	}
	if b.watcher, err = newWatcher(b.backlog, b.DataDir); err != nil {
		return err
	}
	return b.watch(found, time.Now())
}

// Close removes the binaries. Call it when none of them is to be started again.
func (b *Builder) Close() {
	if b.watcher != nil {
		b.watcher.close()
	}
	_ = os.RemoveAll(b.program.scratch)
}

// Run builds and serves the program, and again after each save, until ctx ends.
func (b *Builder) Run(ctx context.Context, serve Serve) {
	defer b.binaries.abandon()
	var (
		newest string // the last binary that compiled

		// When the code and the migrations were last read, until the watcher has caught up.
		built, started time.Time
	)
	b.backlog.note(rebuild)
	for {
		n := b.backlog.take(ctx)
		if n == nothing {
			return
		}
		b.warn(b.watcher.refresh())

		binary := newest
		if n == rebuild {
			built = time.Now()
			binary = b.build(ctx)
		}
		if binary != "" {
			newest, started = binary, time.Now()
			b.makeWayFor(ctx, b.binaries.offer(ctx, serve, binary))
		}

		if !built.IsZero() && b.followCode(ctx, built) {
			built = time.Time{}
		}
		if !started.IsZero() && b.followMigrations(ctx, newest, started) {
			started = time.Time{}
		}
	}
}

// build returns a new binary, or "" if the code does not compile or has changed again.
func (b *Builder) build(ctx context.Context) string {
	ctx, cancel := b.backlog.until(ctx, rebuild)
	defer cancel()
	b.builds++
	binary := filepath.Join(b.program.scratch, strconv.Itoa(b.builds), b.Name)

	b.Log.Info("building")
	began := time.Now()
	err := b.program.build(ctx, binary)
	switch {
	case ctx.Err() != nil: // an error may be that of a half-saved file
	case err != nil:
		b.Log.Error("build failed")
		b.ShowError(err)
	default:
		b.Log.Info("build complete", "duration", time.Since(began))
		return binary
	}
	remove(binary)
	return ""
}

// makeWayFor leaves the processors to a binary that is starting, but does not wait for a slow one.
func (b *Builder) makeWayFor(ctx context.Context, started <-chan struct{}) {
	ctx, cancel := b.backlog.until(ctx, restart)
	defer cancel()
	select {
	case <-started:
	case <-time.After(300 * time.Millisecond):
	case <-ctx.Done():
	}
}

// followCode has the watcher follow what a build read. It gives way to a save, and then returns false.
func (b *Builder) followCode(ctx context.Context, read time.Time) (done bool) {
	ctx, cancel := b.backlog.until(ctx, restart)
	defer cancel()
	found, err := b.program.list(ctx)
	if err != nil {
		return ctx.Err() == nil // go.mod is broken, as the build has said, and is watched already
	}
	b.warn(b.watch(found, read))
	return true
}

func (b *Builder) watch(found listing, read time.Time) error {
	in := found.inputs()
	in.addFile(filepath.Join(b.Dir, ".env"), restart)
	return b.watcher.setCode(in, read)
}

// followMigrations does the same for what a binary read when it started.
func (b *Builder) followMigrations(ctx context.Context, binary string, read time.Time) (done bool) {
	ctx, cancel := b.backlog.until(ctx, restart)
	defer cancel()
	dir, err := b.Migrations(ctx, binary)
	if err != nil {
		return ctx.Err() == nil // it cannot start, as Serve has said
	}
	in := newInputs()
	if dir != "" {
		in.trees = append(in.trees, migrationsIn(dir))
	}
	b.warn(b.watcher.setStartup(in, read))
	return true
}

func (b *Builder) warn(err error) {
	if err != nil {
		b.Log.Warn("some saves will go unnoticed", "error", err)
	}
}
