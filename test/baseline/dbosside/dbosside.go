// Package dbosside sets DBOS up for the benchmarks, tuned for speed.
package dbosside

import (
	"context"
	"log/slog"
	"os"

	"github.com/dbos-inc/dbos-transact-golang/dbos"
	"github.com/jackc/pgx/v5/pgxpool"
)

// The names that its worker and its clients share.
const (
	Queue    = "default"
	Workflow = "ping"

	StepsQueue    = "steps"
	StepsWorkflow = "five steps"
)

// Open migrates the database, and returns a context with as many connections as
// lastcall may have. It runs nothing until it is launched.
func Open(url string) (dbos.Context, error) {
	pool, err := pgxpool.New(context.Background(), url+"&pool_max_conns=19")
	if err != nil {
		return nil, err
	}
	return dbos.NewContext(context.Background(), dbos.Config{
		AppName: "bench", ApplicationVersion: "1", SystemDBPool: pool,
		Logger: slog.New(slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError})),
	})
}
