package supervisor

import (
	"context"
	"fmt"
	"net/url"
	"runtime/debug"
	"runtime/pprof"
	"strings"
	"sync"
	"time"

	"github.com/lastcall/lastcall/supervisor/defend"
)

// An exit is how a service returned.
type exit struct {
	err   error
	asked bool // whether it had been asked to stop
}

// call runs a service and sends its exit, also after a panic or Goexit. The
// service's goroutines carry its path as the pprof label "service".
func call(ctx context.Context, path string, s Service, ready func(), exited chan<- exit) {
	var err error
	returned := false
	defer func() {
		if v := recover(); v != nil {
			err = fmt.Errorf("panic: %s\n%s", defend.Text(v), debug.Stack())
		} else if !returned {
			err = fmt.Errorf("runtime.Goexit was called\n%s", debug.Stack())
		}
		exited <- exit{err: err, asked: ctx.Err() != nil}
	}()
	pprof.SetGoroutineLabels(pprof.WithLabels(ctx, pprof.Labels("service", label(path))))
	err = defend.Error(s.Run(ctx, ready))
	returned = true
}

func label(path string) string { return (&url.URL{Path: path}).EscapedPath() }

// stacks finds a service's goroutines by their label. Services abandoned
// together share one dump, which keeps the cost linear in their number.
type stacks struct {
	mu      sync.Mutex
	taken   time.Time
	byLabel map[string]string
}

func (s *stacks) of(path string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.taken) > AbandonAfter/2 {
		var dump strings.Builder
		_ = pprof.Lookup("goroutine").WriteTo(&dump, 1) // a Builder takes every write
		s.taken, s.byLabel = time.Now(), map[string]string{}
		for stack := range strings.SplitSeq(dump.String(), "\n\n") {
			_, rest, _ := strings.Cut(stack, `"service":"`)
			owner, rest, _ := strings.Cut(rest, `"`)
			if _, frames, ok := strings.Cut(rest, "\n"); ok {
				s.byLabel[owner] += frames + "\n\n"
			}
		}
	}
	return strings.TrimSpace(s.byLabel[label(path)])
}
