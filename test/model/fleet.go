package model

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/lastcall/lastcall/test/rig"
)

const fleetSize = 3

// A worker is a process under supervise, which reports a kill so that no lease need run out.
type worker struct {
	*rig.Process
	name          string
	queues, types []string
	slots         int
	children      int
}

// A fleet belongs to the test's goroutine.
type fleet struct {
	*play
	program string
	env     []string
	workers []*worker
	hired   int
	paused  map[string]bool
}

func newFleet(p *play, program string, redis rig.Redis, socket string) *fleet {
	f := &fleet{play: p, program: program, paused: map[string]bool{}}
	f.env = []string{p.postgres.Env(), redis.Env(), "SOCKET=" + socket, "SERVICES=worker", "LOG_FORMAT=text"}
	for range fleetSize {
		f.workers = append(f.workers, f.hireAny())
	}
	for _, w := range f.workers {
		w.awaitReady()
	}
	return f
}

func (f *fleet) hireAny() *worker {
	return f.hire(f.most(queues), f.most(types), pick(f.dice, 1, 3, 10, 100, 100, 100))
}

func (f *fleet) most(names []string) []string {
	if f.dice.percent(50) {
		return names
	}
	without := pick(f.dice, names...)
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return name == without })
}

func (f *fleet) hire(queues, types []string, slots int) *worker {
	f.hired++
	w := &worker{name: fmt.Sprint("worker", f.hired), queues: queues, types: types, slots: slots, children: 1}
	var weighted []string
	for _, queue := range queues {
		weighted = append(weighted, fmt.Sprint(queue, ":", pick(f.dice, 1, 1, 5)))
	}
	env := []string{"NAME=" + w.name, "TYPES=" + strings.Join(types, ","),
		"WORKER_QUEUES=" + strings.Join(weighted, ","), fmt.Sprint("WORKER_CONCURRENCY=", slots)}
	w.Process = rig.Start(f.t, rig.Command(slices.Concat(f.env, env), f.program, "supervise"))
	f.note("%s serves %v of %v in %d slots", w.name, types, weighted, slots)
	return w
}

func (w *worker) awaitReady() { w.AwaitCount("INF ready", w.children) }

func (w *worker) serves(j *job) bool {
	return slices.Contains(w.queues, j.queue) && slices.Contains(w.types, j.jobType)
}

func (f *fleet) note(format string, args ...any) {
	f.locked(func() { f.mishaps = append(f.mishaps, f.clock(time.Now())+" "+fmt.Sprintf(format, args...)) })
}

func (f *fleet) mishap() {
	n := f.dice.IntN(len(f.workers))
	switch roll := f.dice.IntN(100); {
	case roll < 40:
		f.kill(f.workers[n])
	case roll < 65:
		successor := f.hireAny()
		f.drain(f.workers[n])
		f.workers[n] = successor
		successor.awaitReady()
	case len(f.paused) > 0:
		f.resume()
	default:
		f.pause(pick(f.dice, queues...))
	}
}

func (f *fleet) kill(w *worker) {
	f.note("%s is killed", w.name)
	for _, pid := range w.Descendants() {
		f.locked(func() { f.noteKill(pid) })
		rig.Must(f.t, syscall.Kill(pid, syscall.SIGKILL))
	}
	w.children++
	w.awaitReady()
}

func (f *fleet) drain(w *worker) {
	f.note("%s drains", w.name)
	code, _ := w.Term()
	log := w.Log()
	if crashes := strings.Count(log, "child crashed"); code != 0 || crashes != w.children-1 {
		f.t.Errorf("%s exited with %d, after %d crashes and %d kills", w.name, code, crashes, w.children-1)
	}
}

func (f *fleet) pause(queue string) {
	f.note("%s is paused", queue)
	rig.Must(f.t, f.app.Queue.Inspector().PauseQueue(queue))
	f.paused[queue] = true
}

func (f *fleet) resume() {
	for queue := range f.paused {
		f.note("%s is resumed", queue)
		rig.Must(f.t, f.app.Queue.Inspector().UnpauseQueue(queue))
	}
	clear(f.paused)
}

func (f *fleet) serveEverything() {
	f.resume()
	w := f.hire(queues, types, 10)
	f.workers = append(f.workers, w)
	w.awaitReady()
}

func (f *fleet) stop() {
	for _, w := range f.workers {
		f.drain(w)
	}
}
