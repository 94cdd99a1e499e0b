package logging_test

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	stdlog "log"
	"log/slog"
	"regexp"
	"strconv"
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
		log, output := logging.New(&out, format, slog.LevelInfo)
		log.InfoContext(logging.WithTags(t.Context(), logging.Tags{RequestID: "r1"}), hostile, "text", hostile, "error", errors.New(hostile))
		output.Flush()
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
		log, output := logging.New(writerFunc(func([]byte) { written <- time.Now() }), "json", slog.LevelInfo)
		began := time.Now()
		log.Info("hello")
		if took := (<-written).Sub(began); took > 100*time.Millisecond {
			t.Error("it took", took)
		}
		output.Flush()
	})
}

func TestASlowReaderLosesNoLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lines := 0
		log, output := logging.New(writerFunc(func(p []byte) {
			time.Sleep(20 * time.Millisecond)
			lines += bytes.Count(p, []byte("\n"))
		}), "json", slog.LevelInfo)
		for range 3000 {
			log.Info(strings.Repeat("x", 1000))
		}
		output.Flush()
		if lines != 3000 {
			t.Error("lines written:", lines)
		}
	})
}

func TestAStuckReaderHoldsNothingUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, writer := io.Pipe()
		log, output := logging.New(writer, "json", slog.LevelInfo)
		began := time.Now()
		for range 5000 {
			log.Info(strings.Repeat("x", 1000))
		}
		output.Flush()
		if time.Since(began) > time.Second {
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

func TestUrgentLinesAreWrittenWhenTheCallReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		log, output := logging.New(writerFunc(func(p []byte) {
			time.Sleep(200 * time.Millisecond)
			out.Write(p)
		}), "json", slog.LevelInfo)
		log.Info("before")
		log.With("a", 1).Warn("urgent")
		if got := out.String(); !strings.Contains(got, "before") || !strings.Contains(got, "urgent") {
			t.Errorf("after a warning: %q", got)
		}
		output.Close()
		log.Info("afterwards")
		if got := out.String(); !strings.Contains(got, "afterwards") {
			t.Errorf("after Close: %q", got)
		}
	})
}

func TestTheStandardLoggerStaysUrgentUnderAProgramsOwnDefault(t *testing.T) {
	defer stdlog.SetFlags(stdlog.Flags())
	defer stdlog.SetOutput(stdlog.Writer())
	defer slog.SetDefault(slog.Default())
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		log, output := logging.New(&out, "json", slog.LevelInfo)
		defer output.Close()
		logging.SetDefault(log)
		slog.SetDefault(log.With("service", "shop"))
		stdlog.Print("the key is missing")
		if !strings.Contains(out.String(), "the key is missing") {
			t.Errorf("when the call returned: %q", &out)
		}
	})
}

// tally returns how many lines of the log hold "xxx", and how many it says it dropped.
func tally(log string) (written, dropped int) {
	for _, m := range regexp.MustCompile(`"log lines dropped","lines":(\d+)`).FindAllStringSubmatch(log, -1) {
		n, _ := strconv.Atoi(m[1])
		dropped += n
	}
	return strings.Count(log, `"msg":"xxx`), dropped
}

func TestDroppedLinesAreCountedAndWarningsKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		resume := make(chan struct{})
		log, output := logging.New(writerFunc(func(p []byte) {
			<-resume
			out.Write(p)
		}), "json", slog.LevelInfo)
		for range 5000 {
			log.Info(strings.Repeat("x", 1000))
		}
		log.Error("the cause")
		close(resume)
		synctest.Wait()
		written, dropped := tally(out.String())
		if dropped == 0 || written+dropped != 5000 || output.Dropped() != dropped {
			t.Errorf("%d written, %d said to be dropped, %d counted", written, dropped, output.Dropped())
		}
		if !strings.Contains(out.String(), "the cause") {
			t.Error("the error was dropped")
		}
	})
}

func TestASlowReaderCannotHoldUpAShutdown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		log, output := logging.New(writerFunc(func(p []byte) {
			time.Sleep(time.Duration(len(p)) * time.Second / 160_000)
			out.Write(p)
		}), "json", slog.LevelInfo)
		began := time.Now()
		output.Hurry()
		for range 3000 {
			log.Info(strings.Repeat("x", 1000))
		}
		log.Info("last words")
		output.FlushBy(began.Add(time.Second))
		output.Close()
		written, dropped := tally(out.String())
		if took := time.Since(began); took > time.Second || written+dropped != 3000 {
			t.Errorf("it took %v; %d written, %d said to be dropped", took, written, dropped)
		}
		if !strings.Contains(out.String(), "last words") {
			t.Error("the end of the log is missing")
		}
	})
}

func TestANilPointerAsAnErrorIsLogged(t *testing.T) {
	for _, format := range []string{"text", "json"} {
		var out bytes.Buffer
		log, _ := logging.New(&out, format, slog.LevelInfo)
		log.Error("failed", "error", (*fs.PathError)(nil))
		if !strings.Contains(out.String(), "nil") {
			t.Errorf("%s: %q", format, &out)
		}
	}
}

func TestTraceParents(t *testing.T) {
	const trace, span = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
	for parent, valid := range map[string]bool{
		"00-" + trace + "-" + span + "-01":                   true,
		"01-" + trace + "-" + span + "-01-more":              true,
		"00-" + trace + "-" + span + "-01-more":              false,
		"01-" + trace + "-" + span + "-01more":               false,
		"ff-" + trace + "-" + span + "-01":                   false,
		"00-" + strings.Repeat("0", 32) + "-" + span + "-01": false,
		"00-" + trace + "-0000000000000000-01":               false,
	} {
		if kept := logging.ParseTags("", parent, "").TraceParent == parent; kept != valid {
			t.Errorf("%s: kept is %v", parent, kept)
		}
	}
}
