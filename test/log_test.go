package test

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/lastcall/lastcall/test/rig"
)

func TestTheLastLinesOfADyingProcessAreWritten(t *testing.T) {
	s := newSite(t)
	for ending, want := range map[string]string{
		"fatal in setup":     "what came before|STRIPE_KEY is missing",
		"fatal in a service": "what came before|STRIPE_KEY is missing",
		"panic":              "what came before|about to panic",
		"after Main":         "Main has returned",
	} {
		p := s.launch("ENDING=" + ending)
		p.Exit()
		has(t, p.Log(), strings.Split(want, "|")...)
	}
	quiet := s.launch("ENDING=fatal in setup", "LOG_LEVEL=error")
	equal(t, "exit code", quiet.Exit(), 1)
	has(t, quiet.Log(), "STRIPE_KEY is missing")
}

// piped starts the test app with its log on a pipe, and returns when it is ready.
func (s *site) piped(env ...string) (instance, *os.File) {
	reader, writer, err := os.Pipe()
	rig.Must(s.T, err)
	s.Cleanup(func() { reader.Close() })
	port := rig.Port()
	cmd := s.command(testApp, port, append(env, "ADMIN_ADDR="+rig.Addr(port+1))...)
	cmd.Stdout = writer
	p := instance{rig.Start(s.T, cmd), port}
	writer.Close()
	rig.Until(s.T, "it is ready", func() bool { return strings.HasPrefix(p.do("GET /readyz", ""), "200") })
	return p, reader
}

func TestASlowReaderOfTheLogDoesNotDelayTheExit(t *testing.T) {
	s := newSite(t)
	p, reader := s.piped("API_SHUTDOWN_TIMEOUT=1s", "WORKER_SHUTDOWN_TIMEOUT=1s")
	var log bytes.Buffer
	flooded, read := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(read)
		for chunks := 0; ; chunks++ {
			if _, err := io.CopyN(&log, reader, 8000); err != nil {
				return
			}
			if chunks == 10 {
				close(flooded)
			}
			time.Sleep(50 * time.Millisecond)
		}
	}()
	go p.do("GET /chatter?lines=100000", "")
	<-flooded

	_, took := p.Term()
	within(t, "the exit", took, 3*time.Second)
	<-read
	has(t, log.String()[max(0, log.Len()-20_000):], "shutdown complete")
	has(t, log.String(), "log lines dropped")
}

func TestLinesThatAStalledReaderLostAreCounted(t *testing.T) {
	s := newSite(t)
	p, reader := s.piped()
	has(t, p.do("GET /chatter?lines=2000", ""), "200 OK")
	_, metric, _ := strings.Cut(do(p.port+1, "GET /metrics", ""), "\nlastcall_log_lines_dropped_total ")
	var dropped int
	_, err := fmt.Sscan(metric, &dropped)
	rig.Must(t, err)

	log := inBackground(func() string {
		text, _ := io.ReadAll(reader)
		return string(text)
	})
	p.Term()
	text := <-log
	has(t, text, "WRN log lines dropped lines=")
	if written := strings.Count(text, "chatter text="); dropped == 0 || written+dropped < 2000 {
		t.Errorf("%d lines written, and %d counted as dropped", written, dropped)
	}
}
