package model

import (
	"encoding/json"
	"net"
	"path/filepath"
	"slices"
	"time"

	"github.com/lastcall/lastcall/infra/wait"
	"github.com/lastcall/lastcall/test/model/wire"
	"github.com/lastcall/lastcall/test/rig"
)

// A mood says how runs end.
type mood int

const (
	stormy       mood = iota // soon, in any way
	still                    // only when told to
	kind                     // at once, and well
	stillAndKind             // only when told to, and well
)

// never is a delay that only a client can cut short.
const never = time.Hour

// directRuns answers the handlers, and returns the socket at which it does.
func (p *play) directRuns() string {
	path := filepath.Join(rig.Dir(p.t), "model")
	socket, err := net.Listen("unix", path)
	rig.Must(p.t, err)
	p.t.Cleanup(func() { _ = socket.Close() })
	go func() {
		for {
			conn, err := socket.Accept()
			if err != nil {
				return
			}
			go p.direct(conn)
		}
	}()
	return path
}

func (p *play) direct(conn net.Conn) {
	defer conn.Close()
	in := json.NewDecoder(conn)
	r := &run{end: make(chan struct{}, 1)}
	if in.Decode(&r.Start) != nil { // it was killed
		return
	}
	var d dice
	p.locked(func() {
		p.noteStart(r)
		d = newDice(p.seed, uint64(r.Serial)<<16+uint64(len(r.job.runs)))
		p.setLength(r, d)
	})
	linger := d.upTo(200 * time.Millisecond) // its keys must stay taken meanwhile
	go func() {
		_ = in.Decode(&wire.Notice{}) // or the connection has closed
		time.AfterFunc(linger, func() { wait.Wake(r.end) })
	}()

	<-r.end
	p.locked(func() {
		if !r.killed {
			r.ended = time.Now()
			r.verdict = p.verdict(d)
		}
	})
	_ = json.NewEncoder(conn).Encode(r.verdict) // it may have been killed
}

func (l *ledger) noteStart(r *run) {
	s := l.submissions[r.Serial]
	r.job = l.jobOf(s, r.Job)
	r.began = time.Now()
	if l.killed[r.PID] { // its word was on the way
		r.killed = true
		r.began = r.At
		r.ended = r.At
	}
	r.job.runs = append(r.job.runs, r)
	l.runs = append(l.runs, r)
	if r.Padding != s.padding {
		l.fault("a payload of %d bytes came as one of %d: %s", s.padding, r.Padding, l.story(r.job))
	}
}

// noteKill comes before the signal.
func (l *ledger) noteKill(pid int) {
	l.killed[pid] = true
	for _, r := range l.running() {
		if r.PID == pid {
			r.killed = true
			r.ended = time.Now()
		}
	}
}

func (l *ledger) setLength(r *run, d dice) {
	switch l.mood {
	case stormy:
		length := d.upTo(pick(d, time.Millisecond, 10*time.Millisecond, 30*time.Millisecond, 200*time.Millisecond))
		time.AfterFunc(length, func() { wait.Wake(r.end) })
	case kind:
		wait.Wake(r.end)
	case still, stillAndKind:
	}
}

func (l *ledger) verdict(d dice) wire.Verdict {
	delay := pick(d, time.Millisecond, d.upTo(50*time.Millisecond), d.upTo(400*time.Millisecond))
	if d.percent(15) {
		delay = never
	}
	switch roll := d.IntN(100); {
	case l.mood == kind || l.mood == stillAndKind || roll < 60:
		return wire.Verdict{Ending: wire.Complete}
	case roll < 72:
		return wire.Verdict{Ending: wire.CompleteInTx}
	case roll < 82:
		return wire.Verdict{Ending: wire.Retry, Delay: delay}
	case roll < 91:
		return wire.Verdict{Ending: wire.Snooze, Delay: delay}
	case roll < 95:
		return wire.Verdict{Ending: wire.Yield}
	}
	return wire.Verdict{Ending: wire.Fail}
}

func (p *play) setMood(m mood) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.mood = m
	for _, r := range p.running() {
		p.setLength(r, newDice(p.seed, uint64(r.Serial)))
	}
}

// endOneRun prefers one that holds a key.
func (p *play) endOneRun(d dice) {
	var runs []*run
	p.locked(func() { runs = p.running() })
	if d.percent(80) {
		runs = slices.DeleteFunc(runs, func(r *run) bool { return len(r.job.limits) == 0 && r.job.order == "" })
	}
	p.endOneOf(d, runs)
}

func (p *play) endAnyRun(d dice) {
	var runs []*run
	p.locked(func() { runs = p.running() })
	p.endOneOf(d, runs)
}

// endOneOf returns once the ledger has the run as ended.
func (p *play) endOneOf(d dice, runs []*run) {
	if len(runs) == 0 {
		return
	}
	r := pick(d, runs...)
	wait.Wake(r.end)
	rig.Until(p.t, "the run has ended", func() (ended bool) {
		p.locked(func() { ended = !r.ended.IsZero() })
		return ended
	})
}
