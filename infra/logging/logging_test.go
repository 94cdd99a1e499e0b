package logging_test

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcall/lastcall/infra/logging"
)

func TestHostileTextStaysOnItsLine(t *testing.T) {
	const hostile = "a\nforged \x1b[31m\xff end"
	for _, format := range []string{"text", "json"} {
		var out bytes.Buffer
		log, flush := logging.New(&out, format, slog.LevelInfo)
		log.InfoContext(logging.WithTags(t.Context(), logging.Tags{RequestID: "r1"}), hostile, "text", hostile, "error", errors.New(hostile))
		flush()
		if got := out.String(); strings.Count(got, "\n") != 1 || strings.Contains(got, "\x1b") || strings.Count(got, " end") != 3 || !strings.Contains(got, "r1") {
			t.Errorf("%s: %q", format, got)
		}
	}
}

type writerFunc func([]byte)

func (f writerFunc) Write(p []byte) (int, error) { f(p); return len(p), nil }

func TestALineAppearsWithin100ms(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		written := make(chan time.Time, 1)
		log, flush := logging.New(writerFunc(func([]byte) { written <- time.Now() }), "json", slog.LevelInfo)
		began := time.Now()
		log.Info("hello")
		if took := (<-written).Sub(began); took > 100*time.Millisecond {
			t.Error("it took", took)
		}
		flush()
	})
}

func TestASlowReaderLosesNoLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lines := 0
		log, flush := logging.New(writerFunc(func(p []byte) {
			time.Sleep(20 * time.Millisecond)
			lines += bytes.Count(p, []byte("\n"))
		}), "json", slog.LevelInfo)
		for range 3000 {
			log.Info(strings.Repeat("x", 1000))
		}
		if flush(); lines != 3000 {
			t.Error("lines written:", lines)
		}
	})
}

func TestAStuckReaderHoldsNothingUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, writer := io.Pipe()
		log, flush := logging.New(writer, "json", slog.LevelInfo)
		began := time.Now()
		for range 5000 {
			log.Info(strings.Repeat("x", 1000))
		}
		if flush(); time.Since(began) > time.Second {
			t.Error("it took", time.Since(began))
		}
		reader.Close()
		time.Sleep(time.Second)
	})
}

func TestAnOutageIsAFewLines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		outage := logging.Outage{Log: slog.New(slog.NewTextHandler(&out, nil)), What: "x"}
		for i := range 500 {
			if time.Sleep(100 * time.Millisecond); i < 450 {
				outage.Note(io.EOF)
			} else {
				outage.Note(nil)
			}
		}
		if got := out.String(); strings.Count(got, "WARN") != 2 || strings.Count(got, "outage over") != 1 {
			t.Error(got)
		}
	})
}
