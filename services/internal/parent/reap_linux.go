package parent

import (
	"os"
	"os/signal"
	"runtime"
	"syscall"
)

// The kernel gives orphans to the first thread of PID 1, and any other child to
// the thread that started it. So if the first thread starts nothing and waits
// only for its own, it reaps every orphan and takes no status from os/exec.
// Only init can keep the main goroutine on that thread.
func init() {
	if os.Getpid() == 1 {
		runtime.LockOSThread()
	}
}

// ReapDuring calls fn, and meanwhile reaps orphans if this process is PID 1.
// Call it from the main goroutine.
func ReapDuring(fn func()) {
	if syscall.Gettid() != 1 {
		fn()
		return
	}
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, syscall.SIGCHLD)
	defer signal.Stop(exits)
	done := make(chan struct{})
	go func() {
		defer close(done)
		fn()
	}()
	for {
		if pid, _ := syscall.Wait4(-1, nil, syscall.WNOHANG|syscall.WNOTHREAD, nil); pid > 0 {
			continue
		}
		select {
		case <-exits:
		case <-done:
			return
		}
	}
}
