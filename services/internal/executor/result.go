package executor

import (
	"errors"
	"log/slog"
	"time"

	"github.com/hibiken/asynq"

	"github.com/lastcall/lastcall/infra/logging"
)

// An Outcome is what became of work after a run.
type Outcome int

// The outcomes.
const (
	Completed Outcome = iota
	WillRetry
	Failed // for good
	HandedBack
	Cancelled
	Snoozed
	Parked // until its children have ended
	Lost   // to another worker, whose run decides
)

// Label is the outcome in metrics.
func (o Outcome) Label() string {
	return [...]string{"completed", "failed", "failed", "handed_back", "cancelled", "snoozed", "parked", "lost"}[o]
}

// A Result is how a run ended.
type Result struct {
	Err         error
	Interrupted bool // the worker ended its context, through no fault of the work

	run  *run
	took time.Duration
}

// Took is how long the handler ran.
func (r Result) Took() time.Duration { return r.took }

// Outcome is what the result calls for.
func (r Result) Outcome() Outcome {
	switch {
	case r.Err == nil:
		return Completed
	case errors.Is(r.Err, ErrYield):
		return HandedBack
	case errors.Is(r.Err, ErrParked):
		return Parked
	case errors.Is(r.Err, asynq.RevokeTask):
		return Cancelled
	case errors.Is(r.Err, asynq.SkipRetry):
		return Failed
	case r.Snooze() > 0:
		return Snoozed
	case r.run.Last:
		return Failed
	}
	return WillRetry
}

// Report writes the run's one line in the log, and counts it. stored is the
// outcome that stands, which need not be the one that the result called for.
func (r Result) Report(stored Outcome) {
	if asked := r.Outcome(); stored == HandedBack && (asked == Snoozed || asked == Parked) { // they are stored alike
		stored = asked
	}
	e := r.run.executor
	attrs := make([]slog.Attr, 0, 4)
	attrs = append(attrs, slog.Duration("duration", r.took), slog.Int("attempt", r.run.Attempt))
	level, message := slog.LevelInfo, "task completed"
	switch stored {
	case WillRetry:
		level, message = slog.LevelWarn, "task failed"
		attrs = append(attrs, slog.Bool("final", false))
	case Failed:
		level, message = slog.LevelError, "task failed"
		attrs = append(attrs, slog.Bool("final", true))
	case HandedBack:
		message = "task handed back"
	case Cancelled:
		message = "task cancelled"
	case Snoozed:
		message = "task snoozed"
		attrs = append(attrs, slog.Duration("delay", r.Snooze()))
	case Parked:
		message = "task parked"
	case Lost:
		level, message = slog.LevelWarn, "task lost to another worker"
	}
	if r.Err != nil && stored != HandedBack && stored != Snoozed && stored != Parked {
		attrs = append(attrs, slog.Any("error", r.Err))
	}
	logging.Line(r.run.ctx, e.Log, r.run.began.Add(r.took), level, message, attrs...)
	if e.Observe != nil {
		handler, _ := e.Handlers.find(r.run.Type)
		e.Observe(handler.Name, stored, r.took)
	}
}
