package tasksource

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/lastcall/lastcall/infra/queue"
)

// asynqLog is an asynq.Logger. In an outage each of asynq's loops complains on
// each turn, so past a few lines a minute they go to the debug level.
type asynqLog struct {
	log   *slog.Logger
	cut   <-chan struct{} // closed once the connections are cut, and errors expected
	quota *rate.Limiter
}

// exhausted begins asynq's line on any error in a last attempt, even a snooze. The
// run has a line of its own, which says what became of the task.
const exhausted = "Retry exhausted"

func newAsynqLog(connected context.Context, log *slog.Logger) asynqLog {
	return asynqLog{log, connected.Done(), rate.NewLimiter(rate.Every(10*time.Second), 3)}
}

func (l asynqLog) Debug(args ...any) { l.write(slog.LevelDebug, args) }
func (l asynqLog) Info(args ...any)  { l.write(slog.LevelDebug, args) }
func (l asynqLog) Warn(args ...any)  { l.write(slog.LevelWarn, args) }
func (l asynqLog) Error(args ...any) { l.write(slog.LevelError, args) }
func (l asynqLog) Fatal(args ...any) { l.write(slog.LevelError, args) }

func (l asynqLog) write(level slog.Level, args []any) {
	line := fmt.Sprint(args...)
	if queue.IsNoise(line) || strings.HasPrefix(line, exhausted) {
		return
	}
	select {
	case <-l.cut:
		level = slog.LevelDebug
	default:
		if !l.quota.Allow() {
			level = slog.LevelDebug
		}
	}
	l.log.Log(context.Background(), level, "asynq", "message", line)
}
