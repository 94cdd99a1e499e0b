//go:build unix

package process

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"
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
	close   func()
}

// capture uses a pipe of its own, as exec would close its one when the child
// exits, while the child's children may still be writing.
func capture(cmd *exec.Cmd, log *slog.Logger, level slog.Level) (*output, error) {
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	out := &output{log: log.With("process", filepath.Base(cmd.Path)), level: level}
	cmd.Stdout, cmd.Stderr = cmp.Or[io.Writer](cmd.Stdout, writer), cmp.Or[io.Writer](cmd.Stderr, writer)
	var copying sync.WaitGroup
	copying.Go(func() { _, _ = io.Copy(out, reader) })
	out.close = func() {
		_, _ = writer.Close(), reader.SetReadDeadline(time.Now().Add(killAfter/2)) // a process that left the group may hold it
		copying.Wait()
		_ = reader.Close()
	}
	return out, nil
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
	o.close()
	o.flush()
	if err == nil || o.tail == nil {
		return err
	}
	return fmt.Errorf("%w\nits last output:\n%s", err, strings.Join(o.tail, "\n"))
}
