// Package gate lets a test decide when a task of its program ends.
package gate

import (
	"context"
	"os"
	"time"

	"github.com/lastcall/lastcall/infra/wait"
)

// Await returns once the file that GATE names exists, if it names one.
func Await(ctx context.Context) {
	for path := os.Getenv("GATE"); path != "" && wait.For(ctx, 10*time.Millisecond); {
		if _, err := os.Stat(path); err == nil {
			return
		}
	}
}
