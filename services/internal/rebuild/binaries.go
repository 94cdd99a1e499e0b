package rebuild

import (
	"context"
	"os"
	"path/filepath"
)

// binaries hands binaries to a Serve, one at a time and in the background, and
// removes those that will not be started again. Each has a folder of its own.
type binaries struct {
	serving string // is started again after a crash
	offered string // is started again when .env changes

	cancel context.CancelFunc
	done   chan struct{}
}

// offer abandons the offer before it. The channel closes when serve has returned.
func (b *binaries) offer(ctx context.Context, serve Serve, binary string) <-chan struct{} {
	b.abandon()
	if b.offered != b.serving && b.offered != binary {
		remove(b.offered)
	}
	b.offered = binary

	ctx, b.cancel = context.WithCancel(ctx)
	b.done = make(chan struct{})
	go func() {
		defer close(b.done)
		if serve(ctx, binary) == nil && b.serving != binary {
			remove(b.serving) // a process that still drains does not need its file
			b.serving = binary
		}
	}()
	return b.done
}

// abandon ends the offer that is under way, if any, and waits for it.
func (b *binaries) abandon() {
	if b.cancel != nil {
		b.cancel()
		<-b.done
	}
}

func remove(binary string) {
	if binary != "" {
		_ = os.RemoveAll(filepath.Dir(binary)) // or else Close does
	}
}
