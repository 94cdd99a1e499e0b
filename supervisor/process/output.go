//go:build unix

package process

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os/exec"
	"path/filepath"
	"strings"
)

const (
	maxLine   = 16 << 10 // a longer line is logged in pieces
	tailLines = 8
)

// output logs what a child writes, and keeps the last lines for its error.
type output struct {
	log     *slog.Logger
	level   slog.Level
	pending []byte
	tail    []string
}

func capture(cmd *exec.Cmd, log *slog.Logger, level slog.Level) *output {
	out := &output{log: log.With("process", filepath.Base(cmd.Path)), level: level}
	if cmd.Stdout == nil {
		cmd.Stdout = out
	}
	if cmd.Stderr == nil {
		cmd.Stderr = out
	}
	return out
}

func (o *output) Write(p []byte) (int, error) {
	for line := range bytes.Lines(p) {
		o.pending = append(o.pending, line...)
		if line[len(line)-1] == '\n' || len(o.pending) >= maxLine {
			o.flush()
		}
	}
	return len(p), nil
}

func (o *output) flush() {
	line := strings.TrimRight(string(o.pending), "\r\n")
	o.pending = o.pending[:0]
	if line != "" {
		o.log.Log(context.Background(), o.level, "process output", "line", line)
		o.tail = append(o.tail[max(0, len(o.tail)-tailLines+1):], line)
	}
}

// explain flushes the output of a child that has exited, and adds it to err.
func (o *output) explain(err error) error {
	o.flush()
	if err == nil || o.tail == nil {
		return err
	}
	return fmt.Errorf("%w; its last output:\n%s", err, strings.Join(o.tail, "\n"))
}
