package parent

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"github.com/lastcall/lastcall/supervisor/process"
)

// lingerTime is how long a dead child's output may stay open. A process that it
// started may hold it for good.
const lingerTime = 250 * time.Millisecond

// A child is one process of the program.
type child struct {
	instance  string
	process   *os.Process
	wire      *wire
	kill      func()
	withdrawn chan struct{} // closed once it has obeyed a leave

	// These belong to the parent's loop.
	sockets   socketSet
	worstCase time.Duration // of its drain
	admitted  time.Time
	stopping  bool // by its own account
	dismissed bool
}

// An event is a child's report or, last of all, its exit.
type event struct {
	child *child
	report
	exit *exit
}

// An exit is how a child ended.
type exit struct {
	code   int // as a shell would give it
	signal syscall.Signal
	err    error // nil if code is 0
}

// startChild starts a release, and sends what becomes of it to events.
func startChild(r *release, env []string, lifeline *os.File, events chan<- event) (*child, error) {
	near, far, err := newWire()
	if err != nil {
		return nil, err
	}
	defer far.Close()
	stderr, stderrInput, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, near.conn.Close())
	}
	defer stderrInput.Close()

	c := &child{instance: rand.Text(), wire: near, withdrawn: make(chan struct{}), sockets: socketSet{}}
	cmd := r.command(env, far, lifeline)
	cmd.Env = append(cmd.Env, instanceVariable+"="+c.instance)
	cmd.Stdout = os.Stdout // its own, so that its log outlives the parent
	cmd.Stderr = stderrInput
	ended, err := c.run(cmd)
	if err != nil {
		return nil, errors.Join(err, near.conn.Close(), stderr.Close())
	}
	go c.follow(ended, stderr, events)
	return c, nil
}

// run returns once cmd has started. Its result comes once its group is gone.
func (c *child) run(cmd *exec.Cmd) (ended <-chan error, err error) {
	service := process.Service{
		Command: func() (*exec.Cmd, error) { return cmd, nil },
		// The signal to drain is for the child alone, and not for what its handlers run.
		StopSignal:   syscall.SIGKILL,
		OrphanSignal: syscall.SIGTERM,
	}
	ctx, kill := context.WithCancel(context.Background())
	started, result := make(chan struct{}), make(chan error, 1)
	go func() {
		defer kill()
		err := service.Run(ctx, func() { close(started) })
		if cmd.ProcessState != nil && !cmd.ProcessState.Success() {
			err = &exec.ExitError{ProcessState: cmd.ProcessState} // also if it was killed on request
		}
		result <- err
	}()
	select {
	case <-started:
	case err := <-result:
		if cmd.Process == nil {
			return nil, err
		}
		result <- err
	}
	c.process, c.kill = cmd.Process, kill
	return result, nil
}

func (c *child) follow(ended <-chan error, stderr *os.File, events chan<- event) {
	var words lastWords
	copied := make(chan struct{})
	go func() {
		defer close(copied)
		defer stderr.Close()
		words.copyFrom(stderr)
	}()
	var stated string
	var reading sync.WaitGroup
	reading.Go(func() { stated = c.readReports(events) })

	err := <-ended
	_ = c.wire.conn.SetReadDeadline(time.Now().Add(lingerTime))
	select {
	case <-copied:
	case <-time.After(lingerTime):
	}
	reading.Wait()
	_ = c.wire.conn.Close()
	events <- event{child: c, exit: newExit(err, words.explain(stated))}
}

// readReports returns the child's reason for its exit, if it gave one.
func (c *child) readReports(events chan<- event) (reason string) {
	withdraw := sync.OnceFunc(func() { close(c.withdrawn) })
	defer withdraw()
	for {
		r, err := receive[report](c.wire)
		switch {
		case err != nil:
			return reason
		case r.Reason != "":
			reason = r.Reason
		case r.Withdrawn:
			withdraw()
		case r.Ready:
			reason = ""
			fallthrough
		default:
			events <- event{child: c, report: r}
		}
	}
}

func newExit(err error, reason string) *exit {
	if err == nil {
		return &exit{}
	}
	e := &exit{code: 1, err: err}
	if ended, ok := errors.AsType[*exec.ExitError](err); ok {
		status, _ := ended.Sys().(syscall.WaitStatus)
		e.code = status.ExitStatus()
		if status.Signaled() {
			e.signal = status.Signal()
			e.code = 128 + int(e.signal)
			return e // its words had nothing to do with it
		}
	}
	if reason != "" {
		e.err = fmt.Errorf("%w: %s", err, reason)
	}
	return e
}

func (c *child) awaitWithdrawal() {
	select {
	case <-c.withdrawn:
	case <-time.After(withdrawTime):
	}
}

func (c *child) signal(sig os.Signal) {
	_ = c.process.Signal(sig)             // it may have just exited
	_ = c.process.Signal(syscall.SIGCONT) // a suspended process handles no signal
}
