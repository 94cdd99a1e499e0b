package queue

import (
	"context"
	"log/slog"
	"time"

	"github.com/redis/go-redis/v9"
)

var recoverScript = redis.NewScript(source("moves", "crash", "recover"))

// Recover does at once, for the tasks of an instance that has died, what the end
// of their leases would do. It is safe to repeat. The caller must know that the
// process is gone.
func Recover(ctx context.Context, rdb *redis.Client, instance string, log *slog.Logger) error {
	counts, err := recoverScript.Run(ctx, rdb, nil, instance, time.Now().Unix()).Int64Slice()
	if err != nil {
		return err
	}
	logRecovery(log, counts[0], counts[1])
	return nil
}

func logRecovery(log *slog.Logger, requeued, archived int64) {
	if requeued+archived > 0 {
		log.Warn("found tasks of a dead worker", "requeued", requeued, "archived", archived)
	}
}
