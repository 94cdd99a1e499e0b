package rebuild

import (
	"context"
	"os"
	"path/filepath"
	"slices"
)

// binaries hands binaries to a Serve, one at a time and in the background, and
// removes those that will not be started again. Each has a folder of its own.
type binaries struct {
	mayServe []string // and so be started again after a crash
	offered  string   // is started again when .env changes

	cancel context.CancelFunc
	done   chan struct{}
}

// offer abandons the offer before it. The channel closes when serve has returned.
func (b *binaries) offer(ctx context.Context, serve Serve, binary string) <-chan struct{} {
	b.abandon()
	if b.offered != binary && !slices.Contains(b.mayServe, b.offered) {
		remove(b.offered)
	}
	b.offered = binary

	ctx, b.cancel = context.WithCancel(ctx)
	b.done = make(chan struct{})
	go func() {
		defer close(b.done)
		err := serve(ctx, binary)
		if err == nil {
			b.keepOnly(binary)
		} else if ctx.Err() != nil {
			b.mayServe = append(b.mayServe, binary)
		}
	}()
	return b.done
}

func (b *binaries) keepOnly(serving string) {
	for _, binary := range b.mayServe {
		if binary != serving {
			remove(binary) // a process that still drains does not need its file
		}
	}
	b.mayServe = []string{serving}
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
