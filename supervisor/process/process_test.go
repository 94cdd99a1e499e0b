//go:build unix

package process_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/lastcall/lastcall/supervisor"
	"github.com/lastcall/lastcall/supervisor/process"
)

const family = `trap "" TERM; sleep 60 & echo $$ $! > "$0.new"; mv "$0.new" "$0"; wait`

func TestMain(m *testing.M) {
	if file := os.Getenv("RUN_FAMILY"); file != "" {
		_ = shell(family, file).Run(context.Background(), func() { fmt.Println("ready") }) // it is killed
		return
	}
	goleak.VerifyTestMain(m)
}

// shell runs a script that is ready once it has made the file $0.
func shell(script, file string) process.Service {
	return process.Service{
		Command: func() (*exec.Cmd, error) { return exec.Command("sh", "-c", script, file), nil },
		Ready:   func(context.Context) error { _, err := os.Stat(file); return err },
	}
}

func stopWhenReady(s process.Service, timeout time.Duration) supervisor.Report {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	return supervisor.Runner{OnEvent: func(e supervisor.Event) {
		if e.State == supervisor.Running {
			stop()
		}
	}}.Run(ctx, supervisor.Child{Name: "sh", Service: s, StopTimeout: timeout})
}

func eventually(t *testing.T, what string, ok func() bool) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !ok(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("timed out waiting until", what)
		}
	}
}

func awaitGone(t *testing.T, file string) {
	t.Helper()
	pids, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	for pid := range strings.FieldsSeq(string(pids)) {
		eventually(t, pid+" is gone", func() bool {
			state, _ := exec.Command("ps", "-o", "stat=", "-p", pid).Output()
			return len(state) == 0 || bytes.ContainsRune(state, 'Z')
		})
	}
}

func TestStopSignalAndOutput(t *testing.T) {
	var log bytes.Buffer
	s := shell(`trap 'printf "no newline"; exit 0' USR1; echo hello >&2; : > "$0"; while :; do sleep 0.05; done`, filepath.Join(t.TempDir(), "up"))
	s.StopSignal, s.Log = syscall.SIGUSR1, slog.New(slog.NewTextHandler(&log, nil))
	if r := stopWhenReady(s, time.Minute); r.Services[0].State != supervisor.Stopped {
		t.Errorf("report: %+v", r)
	}
	for _, want := range []string{"process=sh line=hello", `line="no newline"`} {
		if !strings.Contains(log.String(), want) {
			t.Errorf("log lacks %s:\n%s", want, &log)
		}
	}
}

func TestGroupIsKilledAtTheTimeout(t *testing.T) {
	file := filepath.Join(t.TempDir(), "pids")
	s := shell(family, file)
	s.AbortSignal = syscall.SIGTERM // ignored, so SIGKILL must follow
	if r := stopWhenReady(s, 50*time.Millisecond); r.Services[0].State != supervisor.TimedOut {
		t.Errorf("report: %+v", r)
	}
	awaitGone(t, file)
}

func TestFailureCarriesTheLastOutput(t *testing.T) {
	s := shell(`echo disk is full; exit 3`, filepath.Join(t.TempDir(), "never"))
	s.Log = slog.New(slog.DiscardHandler)
	if got := fmt.Sprint(stopWhenReady(s, time.Minute).Err); got != "sh: exit status 3\nits last output:\ndisk is full" {
		t.Error(got)
	}
}

func TestNoOrphanWhenTheRunnerIsKilled(t *testing.T) {
	file := filepath.Join(t.TempDir(), "pids")
	runner := exec.Command(os.Args[0])
	runner.Env = append(os.Environ(), "RUN_FAMILY="+file)
	output, err := runner.StdoutPipe()
	if err = errors.Join(err, runner.Start()); err != nil {
		t.Fatal(err)
	}
	if _, err := fmt.Fscanln(output, new(string)); err != nil { // the file may come before the child is guarded
		t.Fatal("the child did not get ready:", err)
	}
	_ = runner.Process.Kill()
	_ = runner.Wait()
	awaitGone(t, file)
}

func TestAProgramBehindAShellGetsToDrain(t *testing.T) {
	var log bytes.Buffer
	s := shell(`sh -c 'trap "sleep 0.6; echo drained; exit" TERM; touch "$0"; while :; do sleep 0.05; done' "$0"; true`, filepath.Join(t.TempDir(), "up"))
	s.Log = slog.New(slog.NewTextHandler(&log, nil))
	if err := stopWhenReady(s, 10*time.Second).Err; err != nil || !strings.Contains(log.String(), "drained") {
		t.Error(err, log.String())
	}
}
