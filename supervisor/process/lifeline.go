//go:build unix

package process

import (
	"context"
	"os"
)

type lifelineKey struct{}

// WithLifeline takes the reading end of a pipe. Should the runner die, the
// children of the services that run under the returned context are left alone
// until every process that holds the other end has exited.
func WithLifeline(ctx context.Context, pipe *os.File) context.Context {
	return context.WithValue(ctx, lifelineKey{}, pipe)
}

func lifelineOf(ctx context.Context) *os.File {
	pipe, _ := ctx.Value(lifelineKey{}).(*os.File)
	return pipe
}
