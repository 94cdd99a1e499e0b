package parent

import (
	"bufio"
	"io"
	"os"
	"strings"
	"sync"
)

const (
	lastLines   = 20
	longestLine = 4 << 10 // what a pipe takes in one piece
)

// lastWords is the end of what a child wrote to its stderr.
type lastWords struct {
	mu    sync.Mutex
	lines []string
	panic string // the line that the stacks follow
}

// copyFrom passes a child's stderr on, a line at a time, until it ends.
func (w *lastWords) copyFrom(stderr io.Reader) {
	reader := bufio.NewReaderSize(stderr, longestLine)
	for {
		line, err := reader.ReadSlice('\n')
		if len(line) == 0 && err != nil {
			return
		}
		w.add(strings.TrimSpace(string(line)))
		_, _ = os.Stderr.Write(line)
	}
}

func (w *lastWords) add(line string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if strings.HasPrefix(line, "panic: ") || strings.HasPrefix(line, "fatal error: ") {
		w.panic = line
	}
	w.lines = append(w.lines[max(0, len(w.lines)-lastLines+1):], line)
}

// explain picks the likeliest reason for an exit. stated is the child's own.
func (w *lastWords) explain(stated string) string {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.panic != "":
		return w.panic
	case stated != "":
		return stated
	default:
		return strings.Join(w.lines, "\n")
	}
}
