// Package logging builds the process's slog logger. Its lines carry the
// request, trace and task of the context that they are logged with.
package logging

import (
	"context"
	"io"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/lmittmann/tint"
	"github.com/mattn/go-isatty"
)

// New returns a logger that writes "json" or "text" to out. Lines are buffered
// for a few milliseconds; call flush before the process exits.
func New(out io.Writer, format string, level slog.Level) (log *slog.Logger, flush func()) {
	buf := newBuffer(out)
	if format == "json" {
		return slog.New(tagger{slog.NewJSONHandler(buf, &slog.HandlerOptions{Level: level})}), buf.flush
	}
	file, _ := out.(*os.File)
	colour := file != nil && isatty.IsTerminal(file.Fd()) && os.Getenv("NO_COLOR") == ""
	options := &tint.Options{Level: level, TimeFormat: time.TimeOnly + ".000", NoColor: !colour, ReplaceAttr: defuse}
	return slog.New(tagger{tint.NewTextHandler(buf, options)}), buf.flush
}

// defuse escapes what tint would pass to the terminal or cut a line at:
// control characters in messages, ANSI sequences and invalid UTF-8.
func defuse(_ []string, a slog.Attr) slog.Attr {
	text := ""
	if err, ok := a.Value.Any().(error); ok {
		text = err.Error()
	} else if a.Value.Kind() == slog.KindString {
		text = a.Value.String()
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

// A tagger adds a context's Tags to each line.
type tagger struct{ slog.Handler }

func (h tagger) Handle(ctx context.Context, r slog.Record) error {
	tags := TagsOf(ctx)
	for _, tag := range [...][2]string{
		{"task_type", tags.TaskType}, {"task_id", tags.TaskID}, {"request_id", tags.RequestID}, {"trace_id", tags.traceID()},
	} {
		if tag[1] != "" {
			r.AddAttrs(slog.String(tag[0], tag[1]))
		}
	}
	return h.Handler.Handle(ctx, r)
}

func (h tagger) WithAttrs(attrs []slog.Attr) slog.Handler { return tagger{h.Handler.WithAttrs(attrs)} }
func (h tagger) WithGroup(name string) slog.Handler       { return tagger{h.Handler.WithGroup(name)} }
