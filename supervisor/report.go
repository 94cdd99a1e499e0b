package supervisor

import (
	"os"
	"sync"
	"time"
)

// A State is where a service stands; the package doc has the diagram.
type State string

// The states of a service. Those from Stopped on are final.
const (
	Waiting    State = "waiting"
	Starting   State = "starting"
	Running    State = "running"
	Restarting State = "restarting"
	Draining   State = "draining"
	Stopped    State = "stopped"   // returned within its timeout
	TimedOut   State = "timed out" // returned once its Work context had ended
	Finished   State = "finished"  // returned unasked, as it may
	Skipped    State = "skipped"   // never started
	Failed     State = "failed"
	Abandoned  State = "abandoned"
)

// A Status describes one service.
type Status struct {
	Path       string
	Supervisor bool // whether it has children
	State      State
	Since      time.Time
	Restarts   int
	Took       time.Duration // from the request to stop until it returned
	Budget     time.Duration // how long that may take
	Err        error         // why it is Restarting, Failed or Abandoned
}

// An Event is a service's new Status or, if Signal is set, a signal.
type Event struct {
	Status
	Signal os.Signal
	Hurry  bool // the signal cut the wait short
}

// A Report tells how a tree stopped.
type Report struct {
	Signal   os.Signal // the first one received, or nil
	Services []Status  // parents before their children
	Err      error     // every failure, the cause first
}

// ExitCode is 1 if a service failed or was abandoned, else 0.
func (r Report) ExitCode() int {
	if r.Err != nil {
		return 1
	}
	return 0
}

// A tree holds what all the services under one root share.
type tree struct {
	hurry  chan struct{} // closed by a second SIGINT
	stacks stacks

	mu       sync.Mutex
	onEvent  func(Event)
	index    map[string]int
	services []Status
}

func newTree(onEvent func(Event)) *tree {
	return &tree{hurry: make(chan struct{}), onEvent: onEvent, index: map[string]int{}}
}

// announce lists c and all below it as Waiting.
func (t *tree) announce(parent string, c Child) {
	status := c.status(parent)
	if c.Name != "" {
		status.State, status.Since = Waiting, time.Now()
		t.emit(Event{Status: status})
	}
	if s, ok := c.Service.(*Supervisor); ok {
		for _, child := range s.children {
			t.announce(status.Path, child)
		}
	}
}

func (t *tree) emit(e Event) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if i, ok := t.index[e.Path]; ok {
		t.services[i] = e.Status
	} else if e.Signal == nil {
		t.index[e.Path] = len(t.services)
		t.services = append(t.services, e.Status)
	}
	if t.onEvent != nil {
		t.onEvent(e)
	}
}

// finish ends the events, which an abandoned service could otherwise still
// send, and returns the last status of every service.
func (t *tree) finish() []Status {
	t.mu.Lock()
	defer t.mu.Unlock()
	services := t.services
	t.onEvent, t.services, t.index = nil, nil, map[string]int{}
	for i := range services {
		if services[i].State == Waiting {
			services[i].State = Skipped
		}
	}
	return services
}
