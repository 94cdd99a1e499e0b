// Package logging builds the process's slog logger. Its lines carry the
// request, trace and task of the context that they are logged with.
//
// Routine lines are buffered for a few milliseconds. Warnings, errors and the
// standard logger's lines are urgent: the process may end in the next instant,
// so they are written, with all before them, by the time the call returns.
package logging

import (
	"context"
	"io"
	stdlog "log"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/lmittmann/tint"
	"github.com/mattn/go-isatty"

	"github.com/lastcall/lastcall/supervisor/defend"
)

// New returns a logger that writes "json" or "text" to out. Close its output
// before the process exits.
func New(out io.Writer, format string, level slog.Level) (*slog.Logger, *Output) {
	output := &Output{out: out}
	var formatter slog.Handler
	if format == "json" {
		formatter = slog.NewJSONHandler(inlet{output}, &slog.HandlerOptions{Level: level})
	} else {
		formatter = tint.NewTextHandler(inlet{output}, &tint.Options{
			Level:       level,
			TimeFormat:  time.TimeOnly + ".000",
			NoColor:     !wantsColour(out),
			ReplaceAttr: escapeForTerminal,
		})
	}
	output.reportDrops = func(lines int) {
		record := slog.NewRecord(time.Now(), slog.LevelWarn, "log lines dropped", 0)
		record.AddAttrs(slog.Int("lines", lines))
		_ = formatter.Handle(context.Background(), record) // an inlet takes every line
	}
	return slog.New(handler{formatter, output}), output
}

func wantsColour(out io.Writer) bool {
	file, ok := out.(*os.File)
	return ok && isatty.IsTerminal(file.Fd()) && os.Getenv("NO_COLOR") == ""
}

// escapeForTerminal escapes what tint would pass to the terminal or cut a line
// at: control characters in messages, ANSI sequences and invalid UTF-8.
func escapeForTerminal(_ []string, a slog.Attr) slog.Attr {
	text := ""
	if a.Value.Kind() == slog.KindString {
		text = a.Value.String()
	} else if err, ok := a.Value.Any().(error); ok {
		safe := defend.Error(err)
		a.Value = slog.AnyValue(safe)
		text = safe.Error()
	}
	if strings.ContainsFunc(text, func(r rune) bool {
		return r == '\x1b' || r == unicode.ReplacementChar || a.Key == slog.MessageKey && unicode.IsControl(r)
	}) {
		quoted := strconv.Quote(text)
		a.Value = slog.StringValue(quoted[1 : len(quoted)-1])
	}
	return a
}

// Line is log.LogAttrs for the line of each request and task. It leaves out the
// search for the caller, which no format here shows.
func Line(ctx context.Context, log *slog.Logger, at time.Time, level slog.Level, message string, attrs ...slog.Attr) {
	if log.Enabled(ctx, level) {
		record := slog.NewRecord(at, level, message, 0)
		record.AddAttrs(attrs...)
		_ = log.Handler().Handle(ctx, record) // as slog does
	}
}

// SetDefault makes a logger from [New] the one behind packages slog and log.
func SetDefault(log *slog.Logger) {
	slog.SetDefault(log)
	if h, ok := log.Handler().(handler); ok {
		stdlog.SetOutput(standardLines{h})
	}
}

// standardLines takes the lines of package log. Any of them may be log.Fatal's,
// so each is urgent, and is written whatever the level.
type standardLines struct{ handler handler }

func (s standardLines) Write(line []byte) (int, error) {
	record := slog.NewRecord(time.Now(), slog.LevelInfo, strings.TrimSuffix(string(line), "\n"), 0)
	return len(line), s.handler.write(context.Background(), record, true)
}

// A handler adds a context's Tags to each line, and paces lines by the Output.
type handler struct {
	slog.Handler
	output *Output
}

func (h handler) Handle(ctx context.Context, r slog.Record) error {
	return h.write(ctx, r, r.Level >= slog.LevelWarn || isStandardLine(ctx, r))
}

// isStandardLine recognises the lines of package log that come by way of slog,
// as they do once a program has called slog.SetDefault itself. Only those have
// neither a caller nor a context.
func isStandardLine(ctx context.Context, r slog.Record) bool {
	return r.PC == 0 && ctx == context.Background()
}

func (h handler) write(ctx context.Context, r slog.Record, urgent bool) error {
	admitted, flush := h.output.admit(urgent)
	if !admitted {
		return nil
	}
	if flush {
		defer h.output.Flush()
	}
	tags := TagsOf(ctx)
	for _, tag := range [...][2]string{
		{"task_type", tags.TaskType},
		{"task_id", tags.TaskID},
		{"request_id", tags.RequestID},
		{"trace_id", tags.traceID()},
	} {
		if tag[1] != "" {
			r.AddAttrs(slog.String(tag[0], tag[1]))
		}
	}
	return h.Handler.Handle(ctx, r)
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return handler{h.Handler.WithAttrs(attrs), h.output}
}

func (h handler) WithGroup(name string) slog.Handler {
	return handler{h.Handler.WithGroup(name), h.output}
}
