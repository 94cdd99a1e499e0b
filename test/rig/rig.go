// Package rig runs real programs and servers, on loopback, and breaks them on
// request. The tests, the drill and the benchmarks share it. It needs Linux.
package rig

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// T is the part of testing.T that the rig uses.
type T interface {
	Helper()
	Fatal(...any)
	Cleanup(func())
}

// Must fails on an error.
func Must(t T, err error) {
	if t.Helper(); err != nil {
		t.Fatal(err)
	}
}

// A Scope is a T for a program that is not a test.
type Scope struct {
	parent   *Scope
	mu       sync.Mutex
	cleanups []func()
	child    *Scope
}

// Main runs fn, and cleans up after it, also on a failure or a signal.
func Main(fn func(*Scope)) {
	s, signals := &Scope{}, make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() { s.Fatal(<-signals) }()
	defer s.close()
	fn(s)
}

// Within runs fn in a scope of its own.
func (s *Scope) Within(fn func(*Scope)) {
	child := &Scope{parent: s}
	s.mu.Lock()
	s.child = child
	s.mu.Unlock()
	defer child.close()
	fn(child)
}

// Helper does nothing.
func (*Scope) Helper() {}

// Cleanup has fn called when the scope ends.
func (s *Scope) Cleanup(fn func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, fn)
}

// Fatal cleans up and exits.
func (s *Scope) Fatal(args ...any) {
	fmt.Fprintln(os.Stderr, args...)
	for s.parent != nil {
		s = s.parent
	}
	s.close()
	os.Exit(1)
}

func (s *Scope) close() {
	s.mu.Lock()
	cleanups, child := s.cleanups, s.child
	s.cleanups = nil
	s.mu.Unlock()
	if child != nil {
		child.close()
	}
	for _, fn := range slices.Backward(cleanups) {
		fn()
	}
}

// Dir returns an empty folder that any user can enter.
func Dir(t T) string {
	dir, err := os.MkdirTemp("", "rig-")
	Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	Must(t, os.Chmod(dir, 0o755))
	return dir
}

var lastPort, firstPort = new(atomic.Int32), 10000 + 200*rand.Int32N(100)

// Port returns a free port with the next one free too. It is below those that
// the kernel hands out, so it stays free while its server restarts.
func Port() int {
	for {
		if port := int(firstPort + lastPort.Add(2)); free(port) && free(port+1) {
			return port
		}
	}
}

func free(port int) bool {
	syscall.ForkLock.RLock() // a child would keep the socket open until its exec
	defer syscall.ForkLock.RUnlock()
	socket, err := net.Listen("tcp", Addr(port))
	return err == nil && socket.Close() == nil
}

// Addr is a port's address on loopback.
func Addr(port int) string { return fmt.Sprint("127.0.0.1:", port) }

// Until waits for a condition, for up to two minutes.
func Until(t T, what string, holds func() bool) {
	t.Helper()
	if !Within(2*time.Minute, holds) {
		t.Fatal("gave up waiting until ", what)
	}
}

// Within reports whether a condition came to hold in time.
func Within(limit time.Duration, holds func() bool) bool {
	for began := time.Now(); !holds(); time.Sleep(min(time.Millisecond+time.Since(began)/20, 100*time.Millisecond)) {
		if time.Since(began) > limit {
			return false
		}
	}
	return true
}

// Root is the repository's folder.
var Root = sync.OnceValue(func() string {
	out, _ := exec.Command("go", "env", "GOMOD").Output()
	return filepath.Dir(filepath.Dir(strings.TrimSpace(string(out))))
})

// Build compiles the program in a folder of the repository to the given path.
func Build(t T, folder, path string, flags ...string) string {
	cmd := exec.Command("go", slices.Concat([]string{"build", "-o", path}, flags, []string{"."})...)
	cmd.Dir = filepath.Join(Root(), folder)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatal(err, "\n", string(out))
	}
	return path
}
