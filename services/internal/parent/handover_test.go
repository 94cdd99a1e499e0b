package parent

import (
	"os/exec"
	"syscall"
	"testing"
	"time"
)

// A signal that overtook the terms would begin the drain of a child that does not
// know that it has a successor. This one never obeys them, and so gets all the time.
func TestAChildThatHasServedIsSignalledOnlyAfterItsTerms(t *testing.T) {
	near, far, err := newWire()
	if err != nil {
		t.Fatal(err)
	}
	defer near.conn.Close()
	defer far.Close()
	cmd := exec.CommandContext(t.Context(), "sleep", "60")
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	c := &child{process: cmd.Process, wire: near, kill: func() {}, withdrawn: make(chan struct{}), admitted: time.Now()}

	began := time.Now()
	New(Options{}).dismiss(c, true, syscall.SIGTERM)
	ended := newExit(cmd.Wait(), "")
	if took := time.Since(began); ended.signal != syscall.SIGTERM || took < withdrawTime {
		t.Errorf("it ended after %v with %v", took, ended.err)
	}
}
