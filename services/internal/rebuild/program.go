package rebuild

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"
)

// A program is a main package, and the way in which it is built.
type program struct {
	path    string // its import path
	dir     string // where the go command runs
	scratch string // for the go command's temporary files
	flags   []string
	env     []string
}

// newProgram builds as info was built. That keeps the program's meaning, and
// finds its packages in the build cache.
func newProgram(info *debug.BuildInfo) (program, error) {
	if _, err := exec.LookPath("go"); err != nil {
		return program{}, errors.New("dev rebuilds the program, and so needs the go command on PATH")
	}
	if info == nil || info.Path == "" || info.Path == "command-line-arguments" {
		return program{}, errors.New("dev needs a program that was built from a module's package, not from a list of files: " +
			"use `go run . dev` or `go run ./cmd/app dev`")
	}

	p := program{path: info.Path}
	var ldflags string
	for _, setting := range info.Settings {
		switch setting.Key {
		case "-tags", "-race", "-msan", "-asan", "-gcflags", "-asmflags", "-trimpath":
			p.flags = append(p.flags, setting.Key+"="+setting.Value)
		case "CGO_ENABLED", "GOEXPERIMENT":
			p.env = append(p.env, setting.Key+"="+setting.Value)
		case "-ldflags":
			ldflags = setting.Value
		}
	}
	// A link without a debugger's tables is about a third quicker. Stack traces
	// do not need them, and whoever does has turned optimisation off.
	if !slices.ContainsFunc(p.flags, disablesOptimisation) {
		ldflags = strings.TrimSpace(ldflags + " -s -w")
	}
	p.flags = append(p.flags, "-ldflags="+ldflags, "-buildvcs=false")
	return p, nil
}

func disablesOptimisation(flag string) bool {
	return strings.HasPrefix(flag, "-gcflags=") && strings.Contains(flag, "-N")
}

// build writes the program to binary.
func (p program) build(ctx context.Context, binary string) error {
	_, err := p.run(ctx, slices.Concat([]string{"build", "-o", binary}, p.flags, []string{p.path})...)
	return err
}

// run returns the output of the go command. If that fails, the error is what it
// wrote, unchanged.
func (p program) run(ctx context.Context, args ...string) ([]byte, error) {
	work, err := os.MkdirTemp(p.scratch, "go") // a killed go command would leave its own behind
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(work)

	var complaint bytes.Buffer
	cmd := Command(ctx, "go", args...)
	cmd.Dir = p.dir
	cmd.Env = slices.Concat(cmd.Environ(), p.env, []string{"GOTMPDIR=" + work, "TMPDIR=" + work})
	cmd.Stderr = &complaint

	output, err := cmd.Output()
	switch {
	case err == nil:
		return output, nil
	case complaint.Len() > 0:
		return nil, errors.New(strings.TrimSuffix(complaint.String(), "\n"))
	default:
		return nil, fmt.Errorf("go %s: %w", args[0], err)
	}
}

// Command prepares a program that Ctrl-C does not reach. When ctx ends it is
// killed, with all that it has started.
func Command(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second
	return cmd
}
